// The live page. Each panel asks for one page of rows, and nothing is asked while the tab is hidden.

const POLL_MS = 2 * SECOND;
const view = { pool: null, resource: null, toggled: new Set(), queue: null, array: null, state: "waiting" };

const TONES = {
  queued: "waiting", waiting: "waiting", admitted: "own", running: "own", accepted: "own",
  evicted: "bad", evicting: "bad", rejected: "bad", failed: "bad", lost: "bad", faulty: "bad",
  requeued: "borrowed", cordoned: "borrowed", pressure: "borrowed", stopped: "borrowed", succeeded: "good",
};

function pill(text) {
  const node = h("span", { class: "pill" }, text);
  node.style.setProperty("--tone", color(own(TONES, text) ?? "muted"));
  return node;
}

const part = () => h("div", { class: "part" });
const ago = (time) => duration(Math.round((view.pool.now - time) / SECOND) * SECOND);
const clock = (time) => new Date(time).toLocaleTimeString("en-GB");
const when = (time, timeStyle = "medium") => new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle });
const taskStates = (counts) =>
  ["running", "waiting", "succeeded", "failed", "cancelled"].filter((name) => counts[name]).map((name) => `${number(counts[name])} ${name}`).join(", ");
const of = (amounts) => own(amounts, view.resource);
const inUnits = (value) => amount(value, view.resource);
const whyLink = (id) => link(id, () => { location.hash = new URLSearchParams({ why: id }); });
const requests = (amounts) =>
  Object.entries(amounts).map(([name, value]) => `${name} ${amount(value, name)}${unitOf(name) > 1 ? "Gi" : ""}`).join(", ");

async function ask(name, parameters = []) {
  const response = await fetch(`api/${name}?${new URLSearchParams(parameters)}`);
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// Redraws only on a change, so that a selection or the keyboard's place survives a quiet poll.
function update(node, ...content) {
  const fresh = fill(node.cloneNode(), content);
  if (fresh.isEqualNode(node)) return;
  const buttons = () => [...node.querySelectorAll("button")];
  const focused = node.contains(document.activeElement) && document.activeElement.textContent;
  node.replaceChildren(...fresh.childNodes);
  buttons().find((button) => button.textContent === focused)?.focus({ preventScroll: true });
}

function panel({ name, size, parameters = () => [], draw, tools, searchable = true, ...options }) {
  const body = part();
  let offset = 0, search = "", latest = 0;
  async function load() {
    const mine = ++latest;
    const page = await ask(name, [["search", search], ["offset", offset], ["limit", size], ...parameters()]);
    if (mine !== latest) return;
    if (offset && !page.items.length) return turn(0);
    update(body, search && !page.total ? empty("Nothing matches.") : draw(page.items), pager(offset, size, page.total, turn));
  }
  function turn(next) {
    offset = next;
    return load().catch(showProblem);
  }
  const box = searchable && searchBox(`Search ${name}`, (text) => { search = text; turn(0); });
  return { load, turn, node: card({ ...options, tools: [tools, box] }, body) };
}

function branchName(row) {
  const toggle = () => {
    if (!view.toggled.delete(row.name)) view.toggled.add(row.name);
    tree.load().catch(showProblem);
  };
  const name = row.kind === "queue" ? link(row.name, () => showWorkloads({ queue: row.name, array: null }))
    : row.open == null ? h("b", {}, row.name)
    : h("button", { class: "link fold", "aria-expanded": `${row.open}`, onclick: toggle }, row.name);
  const remarks = [row.queues != null && h("span", { class: "muted small" }, counted(row.queues, "queue")), !row.active && pill("stopped")];
  return h("span", { style: { paddingLeft: `${16 * Math.min(row.depth, 8)}px` } }, name, " ", remarks);
}

function usageMeter(row) {
  const [used, quota, borrowed] = [of(row.usage) ?? 0, of(row.nominal), of(row.borrowed) ?? 0];
  if (quota == null) return meter([[used, "own"]], Math.max(used, of(view.pool.status.capacity) ?? 0));
  // Quota sits at the same place in every row, unless borrowing needs more room.
  const bar = meter([[used - borrowed, "own"], [borrowed, "borrowed"]], Math.max(used, quota * 1.5), quota);
  bar.style.minWidth = "130px";
  return bar;
}

const tree = panel({
  name: "queues", title: "Cohorts and queues", size: 14,
  about: [swatch("own"), "own quota\u2003", swatch("borrowed"), "borrowed"],
  parameters: () => [...view.toggled].map((name) => ["toggle", name]),
  draw: (rows) => !rows.length ? empty("No queues yet. Put a config in force with: berth apply FILE") : table([
    { name: "Name", text: true, value: branchName },
    { name: labelOf(view.resource), text: true, value: usageMeter },
    { name: "In use / quota", value: (row) => [inUnits(of(row.usage) ?? 0), h("span", { class: "muted" }, ` / ${inUnits(of(row.nominal))}`)] },
    { name: "Admitted", value: (row) => number(row.admitted) },
    { name: "Waiting", value: (row) => number(row.pending - (row.ineligible ?? 0)) },
    view.pool.ineligible > 0 && { name: "Ineligible", value: (row) => number(row.ineligible ?? 0) },
  ].filter(Boolean), rows),
});

function workloadName(row) {
  if (!row.counts) return whyLink(row.id);
  const open = link(counted(row.counts.tasks, "task"), () => showWorkloads({ array: row.id }));
  return [whyLink(row.id), h("span", { class: "tasks muted small" }, open, `: ${taskStates(row.counts)}`)];
}

const workloadTools = part();
const workloads = panel({
  name: "workloads", title: "Workloads", about: "Choose one to see why", size: 14, tools: workloadTools,
  parameters: () => [["state", view.state], ...filters().map((name) => [name, view[name]])],
  draw: (rows) => !rows.length ? empty(`Nothing is ${view.state}.`) : table([
    { name: view.array == null ? "Workload" : "First tasks", text: true, value: workloadName },
    { name: "Queue", text: true, value: (row) => row.queue },
    view.state === "waiting" && { name: "Place", value: (row) => number(row.position) },
    { name: labelOf(view.resource), value: (row) => [inUnits(of(row.requests)), row.counts && h("span", { class: "muted" }, " each")] },
    { name: "For", value: (row) => ago(row.since) },
    view.state !== "admitted" ? { name: "Reason", text: true, value: (row) => words(row.reason) }
      : { name: "State", text: true, value: (row) => pill(row.state) },
  ].filter(Boolean), rows),
});

const filters = () => ["queue", "array"].filter((name) => view[name] != null);

function showWorkloads(change) {
  Object.assign(view, change);
  const tab = (state, text) =>
    h("button", { "aria-pressed": `${view.state === state}`, onclick: () => showWorkloads({ state }) }, text);
  update(workloadTools,
    filters().map((name) => h("button", { title: `Show more than this ${name}`, onclick: () => showWorkloads({ [name]: null }) }, `${view[name]} ×`)),
    h("div", { class: "tabs" }, tab("waiting", "Waiting"), tab("ineligible", "Ineligible"), tab("admitted", "Admitted")));
  if (view.pool) workloads.turn(0);
}

function closure({ startTime, endTime, reason }) {
  const span = [startTime > view.pool.now && ` from ${when(startTime, "short")}`, endTime && ` until ${when(endTime, "short")}`].filter(Boolean).join("");
  const text = [startTime != null && `Maintenance${span}`, reason].filter(Boolean).join(" · ");
  return text !== "" && h("p", { class: "notice" }, text);
}

function nodeTile(node) {
  const [used, capacity] = [of(node.allocated) ?? 0, of(node.capacity)];
  const labels = Object.entries(node.labels).map((pair) => pair.join("=")).join(", ");
  return h("div", { class: "node", title: plain([node.node, node.detail, node.version && `agent ${node.version}`, labels].filter(Boolean).join(" · ")) },
    h("p", {}, h("b", {}, node.node), " ", node.state !== "ready" && pill(node.state)),
    closure(node),
    meter([[used, node.state === "ready" ? "own" : "muted"]], Math.max(used, capacity ?? 0)),
    h("p", { class: "muted" }, capacity ? `${inUnits(used)} of ${inUnits(capacity)}` : "none", ` · ${node.held ? counted(node.held, "workload") : "idle"}`),
    h("p", {}, node.workloads.length ? node.workloads.map(whyLink) : "\u00a0"),
  );
}

const nodes = panel({
  name: "nodes", title: "Nodes", about: "Those that need attention come first", size: 12,
  draw: (rows) => rows.length ? h("div", { class: "nodes" }, rows.map(nodeTile)) : empty("No node has reported. Start one with: berth agent"),
});

function detailOf(decision) {
  switch (decision.type) {
    case "workload.queued": return `priority ${decision.priority}${decision.ineligible ? ", ineligible" : ""}`;
    case "array.queued": return `an array of ${counted(decision.tasks, "task")}`;
    case "array.finished": return taskStates(decision.counts);
    case "workload.admitted": return [decision.attempt > 1 && `attempt ${decision.attempt}`, decision.borrowing && "borrowing"].filter(Boolean).join(", ");
    case "workload.evicted": return [words(decision.reason), decision.by && [" by ", whyLink(decision.by)]];
    case "workload.rejected": return words(decision.reason);
    case "config.accepted": return `revision ${decision.revision}`;
    default: return h("span", { title: plain(decision.message ?? "") }, decision.message ?? (decision.forced ? "at its deadline" : ""));
  }
}

const decisions = panel({
  name: "decisions", title: "Recent decisions", about: "The newest come first", size: 10, searchable: false,
  draw: (rows) => !rows.length ? empty("Nothing has been decided yet.") : table([
    { name: "Time", text: true, value: (row) => clock(row.time) },
    { name: "Decision", text: true, value: (row) => pill(row.outcome?.toLowerCase() ?? row.type.split(".").at(-1)) },
    { name: "About", text: true, value: (row) => (row.id == null ? row.type.split(".")[0] : row.type === "workload.rejected" ? row.id : whyLink(row.id)) },
    { name: "Queue", text: true, value: (row) => row.queue },
    { name: "Detail", text: true, value: detailOf },
  ], rows),
});

const [title, picker, warnings, tiles] = [h("div"), part(), part(), h("div", { class: "tiles" })];

function drawOverview(pool) {
  const { status } = pool, resources = [...new Set([pool.nominal, pool.usage, status.capacity].flatMap(Object.keys))].sort();
  if (!resources.includes(view.resource)) {
    const wanted = resources.filter((name) => own(pool.nominal, name) || own(pool.usage, name) || own(status.capacity, name));
    view.resource = wanted.find((name) => name.endsWith("gpu")) ?? wanted.find((name) => name === "cpu") ?? resources[0];
  }
  const choose = (resource) => { view.resource = resource; refresh(); };
  if (picker.dataset.shown !== JSON.stringify(resources)) {
    picker.dataset.shown = JSON.stringify(resources);
    fill(picker, resources.length > 1 && choice("Resource", resources, view.resource, choose));
  }
  document.title = `${plain(pool.pool)} · Berth`;
  const pace = pool.refreshSeconds > 5 ? `, and again every ${duration(Math.round(pool.refreshSeconds) * SECOND)}` : "";
  update(title, heading(`Pool ${pool.pool}`), h("p", { class: "muted" },
    `${counted(pool.queues, "queue")} · config revision ${status.revision} · ${counted(status.seq, "decision")} · read at ${clock(pool.readTime)}${pace}`));
  update(warnings, [
    status.paused && "The pool is paused: nothing is admitted or preempted.",
    status.nodesSilent && "Most nodes fell silent together. Nothing is placed on them or evicted until they are heard again.",
  ].filter(Boolean).map((text) => h("p", { class: "warning" }, text)));

  const used = of(pool.usage) ?? 0, quota = of(pool.nominal), limit = quota ?? of(status.capacity);
  const commonest = (reasons) => Object.entries(reasons).slice(0, 1).map(([reason, count]) => `${words(reason).toLowerCase()}: ${number(count)}`);
  const states = Object.entries(status.nodes).filter(([, count]) => count);
  nodes.node.hidden = !states.length && pool.placement === "None";
  decisions.node.classList.toggle("wide", nodes.node.hidden);
  update(tiles,
    tile(`${labelOf(view.resource)} in use`, limit ? percent(used / limit) : inUnits(used),
      limit ? `${inUnits(used)} of ${quota == null ? "the fleet's" : "a quota of"} ${inUnits(limit)}` : ""),
    tile("Admitted", number(pool.admitted), pool.evicting ? `${number(pool.evicting)} being evicted` : "hold resources now"),
    tile("Waiting", number(pool.pending - pool.ineligible), commonest(pool.blocked)),
    pool.ineligible > 0 && tile("Ineligible", number(pool.ineligible), commonest(pool.heldBack)),
    tile("Longest wait", pool.oldestPendingTime == null ? "–" : ago(pool.oldestPendingTime), "of those that wait for room"),
    !nodes.node.hidden && tile("Nodes", number(sum(states.map(([, count]) => count))),
      states.map(([state, count]) => `${number(count)} ${state}`).join(", ")),
  );
}

const whyBody = h("div");

function closeWhy() {
  // Emptying `location.hash` would scroll to the top.
  if (location.hash) history.pushState(null, "", location.pathname);
  drawer.close();
}

const drawer = h("dialog", {
  "aria-label": "Why", onclose: closeWhy, onclick: (event) => event.target === drawer && closeWhy(),
}, whyBody);

function whyFacts(why) {
  const place = why.position != null ? `, number ${number(why.position)} of ${number(why.lineLength)} in line` : "";
  const want = (each) =>
    `${each.podSet}: ${counted(each.count, "pod")}${each.minCount ? ` (at least ${each.minCount})` : ""}, each with ${requests(each.requests) || "nothing"}`;
  const finding = (each) => [
    `${each.podSet}: ${number(each.fitted)} of ${counted(each.needed, "pod")} fit, and ${number(each.usable)} of ${counted(each.total, "node")} can take one.`,
    ...(each.excluded ?? []).map((group) => `${number(group.nodes)} excluded: ${words(group.reason).toLowerCase()} ${group.key ?? ""}`),
  ];
  const hosts = Object.entries(why.nodes ?? {}).slice(0, 100).map(([node, pods]) => `${node} (${counted(pods, "pod")})`).join(", ");
  const eviction = why.lastEviction;
  return Object.entries({
    Queue: [`${why.queue}, priority ${why.priority}${place}`, `Submitted ${ago(why.submittedTime)} ago`],
    Tasks: [why.counts && `${number(why.counts.tasks)} in all: ${taskStates(why.counts)}`],
    Wants: why.wants?.map(want),
    Quota: why.quota?.map((each) => [why.wants?.length > 1 && `${each.podSet}: `, each.flavor && h("b", {}, `${each.flavor}: `), each.message]),
    Nodes: [...(why.nodeFindings?.flatMap(finding) ?? []), hosts],
    Preemption: [why.preemption],
    "Waits for": why.waitsFor?.map(whyLink),
    "Root cause": [why.rootCause && whyLink(why.rootCause)],
    Gates: why.gates,
    "Not before": [why.notBeforeTime && when(why.notBeforeTime)],
    Next: [why.reservedFrom && `Room is held from ${when(why.reservedFrom)}`, why.latestStart && `It starts by ${when(why.latestStart)}`],
    Evicted: [eviction && `${words(eviction.reason)}: ${eviction.message}`, eviction?.by && ["By ", whyLink(eviction.by)]],
    "Would help": why.remedies,
    History: why.history?.map((entry) => [h("span", { class: "muted" }, why.time - entry.time > DAY / 2 ? when(entry.time) : clock(entry.time)), " ", entry.message]),
  }).map(([name, lines]) => [name, lines?.filter(Boolean) ?? []]).filter(([, lines]) => lines.length);
}

async function loadWhy() {
  const id = new URLSearchParams(location.hash.slice(1)).get("why");
  if (id == null) return drawer.close();
  const why = await ask("why", { id }).catch((error) => ({ summary: error.message }));
  if (id !== new URLSearchParams(location.hash.slice(1)).get("why")) return;
  update(whyBody,
    h("div", { class: "bar" }, h("h2", {}, id, " ", why.state && pill(why.outcome?.toLowerCase() ?? why.state)), h("button", { onclick: closeWhy }, "Close")),
    h("p", { class: "answer" }, why.summary),
    why.state && h("dl", {}, whyFacts(why).map(([name, lines]) => [h("dt", {}, name), h("dd", {}, lines.map((line) => h("p", {}, line)))])),
  );
  if (!drawer.open) drawer.showModal();
}

function showProblem(error) {
  update(warnings, h("p", { class: "warning" }, `This page is out of date, and keeps trying: ${error.message}`));
}

async function refresh() {
  try {
    view.pool = await ask("pool");
    drawOverview(view.pool);
    await Promise.all([...[tree, workloads, nodes, decisions].map((each) => each.node.hidden || each.load()), loadWhy()]);
  } catch (error) {
    showProblem(error);
  }
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, POLL_MS);
}

showWorkloads({});
document.body.append(
  h("header", {}, title, picker), warnings, tiles,
  h("div", { class: "cards" }, tree.node, workloads.node, nodes.node, decisions.node),
  h("footer", {}, "This page only reads. The same data is at /api/pool, /api/queues, /api/workloads, /api/nodes, /api/decisions and /api/why?id=ID."),
  drawer,
);
addEventListener("hashchange", () => view.pool && loadWhy());
poll();
