// The report of one run. It shows one resource at a time, for the pool or for one queue.

const data = JSON.parse(document.getElementById("data").textContent);
const view = { resource: data.resource, queue: null, chosenBy: null };
const [overview, lists] = [h("div"), h("div", { class: "cards", style: { marginTop: "14px" } })];

const usageOf = (figures) => own(figures.resources, view.resource);
const wasteOf = (figures) => own(figures.wastedSeconds, view.resource) ?? 0;
const inHours = (seconds) => hours(seconds, view.resource);
const inUnits = (value) => amount(value, view.resource);
const rejectedOf = (figures) => sum(Object.values(figures.rejectionsByReason));
const failedOf = (figures) => (figures.outcomes.Failed ?? 0) + (figures.outcomes.Evicted ?? 0);
// What `utilization` is a share of.
const quotaOf = (usage) => usage?.meanNominal ?? usage?.nominal;
const isUncounted = (usage) => usage?.ignored && !usage.peak;
const largest = (rows, size) => rows.toSorted((a, b) => size(b) - size(a));

function focusOn(queue, chosenBy) {
  Object.assign(view, { queue, chosenBy });
  drawOverview();
  scrollTo(0, 0);
  focusKey(overview, "all queues", { preventScroll: true });
}

function showAllQueues() {
  const chosenBy = view.chosenBy;
  view.queue = null;
  drawOverview();
  (chosenBy.isConnected ? chosenBy : overview.querySelector("h1")).focus();
}

addEventListener("keydown", (event) => {
  // In a search box, Escape clears the text.
  if (event.key === "Escape" && view.queue && !(event.target.type === "search" && event.target.value)) showAllQueues();
});

function pageHeader() {
  // A queue that was made later has its means over its own time.
  const { firstEventTime: start, time: end } = view.queue ?? data.pool;
  const span = isDate(start) ? `${utc(start)} to ${utc(end)} UTC (${duration(end - start)})` : duration(end - start);
  const resources = Object.keys(data.pool.resources);
  const choose = (resource) => { view.resource = resource; drawOverview(); drawLists(); };
  return h("header", {},
    h("div", {}, heading(data.title), h("p", { class: "muted" },
      `${span} · `, view.queue ? h("b", {}, `queue ${view.queue.queue}`) : counted(data.queues.length + data.omittedQueues, "queue"))),
    view.queue && h("button", { "data-key": "all queues", onclick: showAllQueues }, "Show all queues"),
    resources.length > 1 && choice("Resource", resources, view.resource, choose),
  );
}

function usageTile(usage) {
  const name = shortName(view.resource), label = labelOf(view.resource);
  if (isUncounted(usage)) return tile(`${label} in use`, "–", "not counted: it is in ignoredResources");
  const [mean, peak, quota] = [usage?.mean ?? 0, usage?.peak ?? 0, quotaOf(usage)].map(inUnits);
  if (usage?.utilization == null) {
    return tile(`Mean ${label} in use`, mean, `peak ${peak}`, quotaOf(usage) == null ? "no quota" : `a quota of ${quota}`);
  }
  const latest = usage.nominal == null ? "there is none at the end" : `it ends at ${inUnits(usage.nominal)}`;
  const change = usage.meanNominal != null && `${quota} is the quota's mean: ${latest}`;
  return tile(`Use of ${name} quota`, percent(usage.utilization), `mean ${mean} of ${quota}`, `peak ${peak}`, change);
}

function tiles(figures) {
  const usage = usageOf(figures), waits = figures.timeToAdmissionMs, label = labelOf(view.resource);
  const states = [...largest(Object.entries(figures.outcomes), ([, count]) => count), ["running", figures.admitted],
    ["waiting", figures.pending - (figures.ineligible ?? 0)], ["queued as ineligible", figures.ineligible]];
  const outcomes = states.filter(([, count]) => count).map(([state, count]) => `${number(count)} ${state.toLowerCase()}`);
  const rejected = rejectedOf(figures) && `${number(rejectedOf(figures))} more were rejected`;
  const starved = figures.neverAdmitted && `leaves out ${number(figures.neverAdmitted)} never admitted`;
  return h("div", { class: "tiles" },
    tile("Workloads", number(figures.count), outcomes.join(", "), rejected),
    usageTile(usage),
    tile("Mean wait", duration(waits.mean), `p95 ${duration(waits.p95)}`, `max ${duration(waits.max)}`, starved),
    tile("Mean slowdown", number(figures.meanBoundedSlowdown), "1 means no delay"),
    tile("Evictions", number(figures.totalEvictions), `in ${counted(figures.admissions, "admission")}`),
    tile("Wasted work", percent(usage?.usedSeconds ? wasteOf(figures) / usage.usedSeconds : null),
      isUncounted(usage) ? "not counted" : `${inHours(wasteOf(figures))} of ${inHours(usage?.usedSeconds ?? 0)} ${label}-hours`),
  );
}

function usageChart(series) {
  const values = own(series.resources, view.resource);
  if (isUncounted(usageOf(data.pool))) return empty(`${view.resource} is in ignoredResources, so its use is not counted.`);
  if (!values) return empty("Nothing was used.");
  const [used, borrowed, nominal] = values.map((each) => each.map((value) => value / unitOf(view.resource)));
  const { boundaries } = data, hasQuota = nominal.some(Boolean);
  const unborrowed = used.map((value, i) => Math.max(0, value - borrowed[i]));
  // Work that ran while there was no quota used nobody's.
  const isOwn = hasQuota && unborrowed.every((value, i) => nominal[i] || !value);
  const name = isOwn ? "Own quota" : borrowed.some(Boolean) ? "Not borrowed" : "In use";
  const held = { name, color: "own", area: true, boundaries, values: unborrowed };
  return timeChart("Usage over time", [
    held,
    borrowed.some(Boolean) && { name: "Borrowed", color: "borrowed", area: true, on: held, boundaries, values: borrowed },
    hasQuota && { name: "Quota", color: "ink", dashed: true, boundaries, values: nominal },
  ].filter(Boolean), 240);
}

function backlogChart({ pending: values }) {
  const layer = { name: "Waiting", color: "waiting", area: true, boundaries: data.boundaries, values };
  return values.some(Boolean) ? timeChart("Backlog over time", [layer]) : empty("Nothing waited in line.");
}

function evictionBars(figures) {
  const entries = (counts, prefix, tone) => largest(Object.entries(counts), ([, count]) => count)
    .map(([reason, value]) => ({ name: prefix + words(reason), value, text: number(value), color: tone }));
  const all = [...entries(figures.evictionsByReason, "", "bad"), ...entries(figures.rejectionsByReason, "Rejected: ", "muted")];
  return [
    all.length ? bars(all) : empty("Nothing was evicted."),
    figures.forcedReleases > 0 && remark(`${counted(figures.forcedReleases, "eviction")} reached the deadline with no report.`),
  ];
}

function wasteBars() {
  const queues = largest((view.queue ? [view.queue] : data.queues).filter(wasteOf), wasteOf).slice(0, 6);
  if (!queues.length) return empty("Nothing was lost to a requeue or a final eviction.");
  return bars(queues.map((queue) => ({
    name: queue.queue, value: wasteOf(queue), color: "c3",
    text: [inHours(wasteOf(queue)), remark(`${percent(wasteOf(queue) / usageOf(queue).usedSeconds)} of its use`)],
  })));
}

function drawOverview() {
  const figures = view.queue ?? data.pool, label = labelOf(view.resource);
  const series = view.queue ? data.queueSeries[data.queues.indexOf(view.queue)] : data.poolSeries;
  const uncharted = () => empty("To keep this file small, only the busiest queues have charts.");
  const step = data.boundaries.length > 1 ? `, as the mean of each ${duration(data.boundaries[1] - data.boundaries[0])}` : "";
  const classes = data.classes.map((each, i) => ({
    name: each.class, waits: data.classWaits[i], started: each.timeToAdmissionMs.count, unstarted: each.neverAdmitted + rejectedOf(each),
  }));
  const curves = largest(classes, (each) => each.started + each.unstarted).slice(0, 8).map((each, i) => ({ ...each, ...lineStyle(i) }));
  redraw(overview, pageHeader(),
    data.missed > 0 && h("p", { class: "warning" }, `${counted(data.missed, "decision")} had expired or could not be read. Work that they admitted is not charged.`),
    tiles(figures),
    h("div", { class: "cards" },
      card({ title: "Usage against quota", about: `${label} held by admitted workloads${step}`, wide: true },
        series ? usageChart(series) : uncharted()),
      card({ title: "Backlog", about: `Workloads waiting for room${step}` },
        series ? backlogChart(series) : uncharted()),
      card({ title: "Waits by class", about: `The share of all submissions admitted within a given time, over all queues${classes.length > 8 ? ", for the 8 largest classes" : ""}` },
        waitChart("Waits by class", curves, 196)),
      card({ title: "Evictions by reason", about: `Attempts that were told to stop${rejectedOf(figures) ? ", and submissions that were rejected" : ""}` }, evictionBars(figures)),
      card({ title: "Wasted work", about: `${label}-hours held by attempts that were requeued or evicted for good: the queues with most` }, wasteBars()),
    ),
  );
}

const WAIT_COLUMNS = [
  { name: "Workloads", value: (row) => row.count, show: number },
  // Work that was lost flatters the waits, so it is shown beside them.
  ...[["Rejected", rejectedOf], ["Never admitted", (row) => row.neverAdmitted], ["Failed", failedOf]]
    .filter(([, value]) => value(data.pool)).map(([name, value]) => ({ name, value, show: number })),
  { name: "Mean wait", value: (row) => row.timeToAdmissionMs.mean, show: duration },
  { name: "p50", value: (row) => row.timeToAdmissionMs.p50, show: duration },
  { name: "p95", value: (row) => row.timeToAdmissionMs.p95, show: duration },
  { name: "Max", value: (row) => row.timeToAdmissionMs.max, show: duration },
  { name: "Slowdown", value: (row) => row.meanBoundedSlowdown, show: number },
  { name: "Evictions", value: (row) => row.totalEvictions, show: number },
];

function drawLists() {
  const label = labelOf(view.resource);
  const usedBy = (queue) => usageOf(queue)?.usedSeconds ?? 0, userUse = ([, , usage]) => own(usage, view.resource) ?? 0;
  const queues = largest(data.queues, usedBy), total = usedBy(data.pool);
  const name = {
    ...nameColumn("Queue", (row) => row.queue), pinned: true,
    show: (text, row) => wholeName(link(text, (event) => focusOn(row, event.currentTarget))),
  };
  const counting = (value) => (isUncounted(usageOf(data.pool)) ? () => null : value);
  const borrowedBy = (queue) => usageOf(queue)?.borrowedSeconds ?? 0;
  const borrowedShare = (queue) => (usedBy(queue) ? borrowedBy(queue) / usedBy(queue) : null);
  const share = (value) => ({ name: "Share", value, show: (used) => percent(total ? used / total : null) });
  const omitted = (count, file) => (count ? ` ${number(count)} smaller ones are only in ${file}.` : "");
  const fullest = Math.max(1, ...queues.map((queue) => usageOf(queue)?.utilization ?? 0));
  const quotaBar = (ratio, row) => ratio != null &&
    meter([[ratio * (1 - borrowedShare(row)), "own"], [ratio * borrowedShare(row), "borrowed"]], fullest, 1);
  const quotas = queues.some((queue) => usageOf(queue)?.meanNominal != null) ? "Mean quota" : "Quota";
  fill(lists,
    tableCard({ title: "Classes", wide: true }, [
      { ...nameColumn("Class", (row) => row.class), pinned: true }, ...WAIT_COLUMNS,
      { name: "Unfinished", value: (row) => row.unfinished, show: number },
      { name: "Mean time to finish", value: (row) => row.timeToFinishMs.mean, show: duration },
    ], largest(data.classes, (row) => row.count)),
    tableCard({ title: "Queues", about: `Choose a queue to see its own charts. Borrowed, the striped part of a bar, is a share of its use.${omitted(data.omittedQueues, "queues.csv")}`, wide: true }, [
      name, nameColumn("Cohort", (row) => row.cohort), ...WAIT_COLUMNS,
      { name: `Mean ${label}`, value: counting((row) => usageOf(row)?.mean), show: inUnits },
      { name: quotas, value: (row) => quotaOf(usageOf(row)), show: inUnits },
      { name: "Of quota", value: (row) => usageOf(row)?.utilization, show: percent },
      { name: "", value: (row) => usageOf(row)?.utilization, show: quotaBar },
      { name: "Borrowed", value: borrowedShare, show: percent },
    ], queues),
    tableCard({ title: "Chargeback by queue", about: `${label}-hours. Borrowed and wasted are parts of used.` }, [
      name,
      { name: "Used", value: counting(usedBy), show: inHours },
      { name: "Borrowed", value: counting(borrowedBy), show: inHours },
      { name: "Wasted", value: counting(wasteOf), show: inHours },
      share(usedBy),
    ], queues, 8),
    tableCard({ title: "Chargeback by user", about: `${label}-hours, in each queue.${omitted(data.omittedUsers, "summary.json")}` }, [
      { ...nameColumn("User", ([, user]) => user), show: (user) => (user ? wholeName(user) : h("span", { class: "muted" }, "not given")) },
      nameColumn("Queue", ([queue]) => queue),
      { name: "Used", value: userUse, show: inHours },
      share(userUse),
    ], largest(data.users.filter(userUse), userUse), 8),
  );
}

drawOverview();
drawLists();
document.body.append(overview, lists, h("footer", {}, [
  ...data.notes,
  "Usage is quota held, not load measured. A wait runs from submission to the last admission, less time spent ineligible. " +
    "Slowdown is (wait + run) / run, with a run of at least 10 s.",
].map((note) => h("p", {}, note))));
