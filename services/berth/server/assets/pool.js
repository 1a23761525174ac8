// The pool at a glance.

function useTile() {
  const { nominal, usage, status } = overview(), label = `${labelOf(resource)} in use`;
  // No queue is charged for an ignored resource, but the nodes know what they have given out.
  const [used, quota] = isIgnored(resource) ? [of(status.allocated) ?? 0, null] : [of(usage) ?? 0, of(nominal)];
  const limit = quota ?? of(status.capacity);
  if (isIgnored(resource) && overview().placement === "None") return tile(label, "–", "it is in ignoredResources, and not counted");
  if (!limit) return tile(label, inUnits(used), "");
  return tile(label, percent(used / limit), `${inUnits(used)} of ${quota == null ? "the fleet's" : "a quota of"} ${inUnits(limit)}`);
}

const waitTile = (oldest) => tile("Longest wait", oldest == null ? "–" : ago(oldest), "for room");
const admittedTile = ({ admitted, evicting }) =>
  tile("Admitted", number(admitted), evicting ? `${number(evicting)} being evicted` : "hold resources now");

function branchName(row, toggled) {
  const toggle = () => {
    if (!toggled.delete(row.name)) toggled.add(row.name);
    draw();
  };
  const name = row.kind === "queue" ? queueLink(row.name)
    : row.open == null ? h("b", {}, row.name)
    : h("button", { class: "link fold", "aria-expanded": `${row.open}`, onclick: toggle }, row.name);
  return h("div", { style: { paddingLeft: `${14 * Math.min(row.depth, 6)}px` } }, name, " ",
    row.queues != null && h("span", { class: "muted small minor count" }, counted(row.queues, "queue")), !row.active && pill("stopped"));
}

function branchMeter(row) {
  const [used, quota] = [of(row.usage) ?? 0, of(row.nominal)];
  if (quota == null) return meter([[used, "own"]], Math.max(used, of(overview().status.capacity) ?? 0));
  return quotaMeter(used, quota, of(row.borrowed) ?? 0);
}

const branchUse = (row) => [
  inUnits(of(row.usage) ?? 0), muted(` / ${inUnits(of(row.nominal))}`),
  of(row.borrowed) > 0 && h("span", { class: "below" }, `${inUnits(of(row.borrowed))} borrowed`),
];

function treePanel() {
  const toggled = kept("toggled", () => new Set()), isCounted = resource && !isIgnored(resource);
  return pagedPanel({
    title: "Cohorts and queues", path: "queue-tree", size: 14, filter: "Filter queues", parameters: { toggle: [...toggled] },
    about: isCounted ? quotaLegend() : resource && `Queues do not count ${shortName(resource)}: it is in ignoredResources`,
    content: (rows) => !rows.length ? empty("No queues yet. Put a config in force with: berth apply FILE") : rowTable([
      { name: "Name", class: "lead", cell: (row) => branchName(row, toggled) },
      isCounted && { name: labelOf(resource), class: "gauge", cell: branchMeter },
      isCounted && { name: "In use / quota", class: "number", cell: branchUse },
      { name: "Admitted", class: "number minor", cell: (row) => number(row.admitted) },
      { name: "Waiting", class: "number", cell: (row) => number(row.pending - (row.ineligible ?? 0)) },
      overview().ineligible > 0 && { name: "Ineligible", class: "number minor", cell: (row) => number(row.ineligible ?? 0) },
    ], rows, (row) => `${row.kind} ${row.name}`),
  });
}

const POOL_TABS = {
  Waiting: { state: "waiting", eligible: true },
  Ineligible: { state: "waiting", eligible: false },
  Admitted: { state: HOLDING },
  Finished: { state: "finished" },
};

function decisionDetail(decision) {
  switch (decision.type) {
    case "workload.queued": return `priority ${decision.priority}${decision.ineligible ? ", ineligible" : ""}`;
    case "array.queued": return `an array of ${counted(decision.tasks, "task")}`;
    case "array.finished": return taskStates(decision.counts);
    case "workload.admitted": return joined([decision.attempt > 1 && `attempt ${decision.attempt}`, decision.borrowing && "borrowing"], ", ");
    case "workload.evicted": return [words(decision.reason), decision.by && [" by ", jobLink(decision.by)]];
    case "config.accepted": return `revision ${decision.revision}`;
    case "config.rejected": return decision.message;
    default: return joined([ending(decision), decision.cancelledBy && `by ${decision.cancelledBy}`, decision.forced && "at its deadline"], ", ");
  }
}

const decisionsPanel = (wide) => pagedPanel({
  title: "Recent decisions", about: "The newest come first", path: "recent-decisions", size: PHONE.matches ? 6 : 12, wide,
  content: (rows) => !rows.length ? empty("Nothing has been decided yet.") : rowTable([
    { name: "Time", class: "muted", cell: (row) => when(row.time) },
    { name: "Decision", cell: (row) => pill(row.outcome?.toLowerCase() ?? row.type.split(".").at(-1)) },
    { name: "About", class: "lead", cell: (row) => [
      row.id == null ? row.type.split(".")[0] : jobLink(row.id), h("span", { class: "below when-narrow" }, decisionDetail(row)),
    ] },
    { name: "Queue", class: "extra", cell: (row) => row.queue },
    { name: "Detail", class: "minor prose", cell: decisionDetail },
  ], rows, (row) => row.seq),
});

function poolView() {
  const pool = overview(), { status } = pool, states = Object.entries(status.nodes).filter(([, count]) => count);
  const hasNodes = states.length > 0 || pool.placement !== "None";
  return [
    titleBar(null, `Pool ${pool.pool}`, {
      about: `${counted(pool.queues, "queue")} · config revision ${status.revision} · ${counted(status.seq, "decision")}`, tools: resourcePicker(),
    }),
    h("div", { class: "tiles" },
      resource && useTile(), admittedTile(pool),
      tile("Waiting", number(pool.pending - pool.ineligible), commonest(pool.blocked)),
      pool.ineligible > 0 && tile("Ineligible", number(pool.ineligible), commonest(pool.heldBack)),
      waitTile(pool.oldestPendingTime),
      hasNodes && tile("Nodes", number(sum(states.map(([, count]) => count))), states.map(([state, count]) => `${number(count)} ${state}`).join(", "))),
    columnsOf(
      treePanel(),
      workloadPanel({ title: "Jobs", about: "Choose one to see why", wide: false, size: 10, states: POOL_TABS, query: { fold: true } }),
      hasNodes && nodesPanel(), decisionsPanel(!hasNodes)),
  ];
}
