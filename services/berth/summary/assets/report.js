// The report of one run. It shows one resource at a time, for the pool or for one queue.

const data = JSON.parse(document.getElementById("data").textContent);
const view = { resource: data.resource, queue: null };
const [overview, lists] = [h("div"), h("div", { class: "cards", style: { marginTop: "14px" } })];

const usageOf = (figures) => own(figures.resources, view.resource);
const wasteOf = (figures) => own(figures.wastedSeconds, view.resource) ?? 0;
const inHours = (seconds) => hours(seconds, view.resource);
const inUnits = (value) => amount(value, view.resource);
const largest = (rows, size) => rows.toSorted((a, b) => size(b) - size(a));

function focusOn(queue) {
  view.queue = queue;
  drawOverview();
  scrollTo(0, 0);
}

function pageHeader() {
  const { firstEventTime: start, time: end } = data.pool;
  const span = isDate(start) ? `${utc(start)} to ${utc(end)} UTC (${duration(end - start)})` : duration(end - start);
  const resources = Object.keys(data.pool.resources);
  const choose = (resource) => { view.resource = resource; drawOverview(); drawLists(); };
  return h("header", {},
    h("div", {}, heading(data.title), h("p", { class: "muted" },
      `${span} · `, view.queue ? h("b", {}, `queue ${view.queue.queue}`) : counted(data.queues.length + data.omittedQueues, "queue"))),
    view.queue && h("button", { onclick: () => focusOn(null) }, "Show all queues"),
    resources.length > 1 && choice("Resource", resources, view.resource, choose),
  );
}

function tiles(figures) {
  const usage = usageOf(figures), waits = figures.timeToAdmissionMs, label = labelOf(view.resource);
  const states = [...largest(Object.entries(figures.outcomes), ([, count]) => count), ["running", figures.admitted],
    ["waiting", figures.pending - (figures.ineligible ?? 0)], ["queued as ineligible", figures.ineligible]];
  const fates = states.filter(([, count]) => count).map(([state, count]) => `${number(count)} ${state.toLowerCase()}`);
  const starved = figures.neverAdmitted ? ` · ${number(figures.neverAdmitted)} never admitted` : "";
  return h("div", { class: "tiles" },
    tile("Workloads", number(figures.count), fates.join(", ")),
    usage?.utilization != null
      ? tile(`Use of ${shortName(view.resource)} quota`, percent(usage.utilization), `mean ${inUnits(usage.mean)} of ${inUnits(usage.nominal)} · peak ${inUnits(usage.peak)}`)
      : tile(`Mean ${label} in use`, inUnits(usage?.mean), `peak ${inUnits(usage?.peak)} · no quota`),
    tile("Mean wait", duration(waits.mean), `p95 ${duration(waits.p95)} · max ${duration(waits.max)}${starved}`),
    tile("Mean slowdown", number(figures.meanBoundedSlowdown), "1 means no delay"),
    tile("Evictions", number(figures.totalEvictions), `in ${counted(figures.admissions, "admission")}`),
    tile("Wasted work", percent(usage?.usedSeconds ? wasteOf(figures) / usage.usedSeconds : null),
      `${inHours(wasteOf(figures))} of ${inHours(usage?.usedSeconds)} ${label}-hours`),
  );
}

function usageChart(series) {
  const values = own(series.resources, view.resource);
  if (!values) return empty("Nothing was used.");
  const [used, borrowed, nominal] = values.map((each) => each.map((value) => value / unitOf(view.resource)));
  const { boundaries } = data, hasQuota = nominal.some(Boolean);
  const held = {
    name: hasQuota ? "Own quota" : "In use", color: "own", area: true, boundaries,
    values: used.map((value, i) => Math.max(0, value - borrowed[i])),
  };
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
  if (!queues.length) return empty("No work was thrown away.");
  return bars(queues.map((queue) => ({
    name: queue.queue, value: wasteOf(queue), color: "c3",
    text: `${inHours(wasteOf(queue))} (${percent(wasteOf(queue) / usageOf(queue).usedSeconds)} of its use)`,
  })));
}

function drawOverview() {
  const figures = view.queue ?? data.pool, label = labelOf(view.resource);
  const series = view.queue ? data.queueSeries[data.queues.indexOf(view.queue)] : data.poolSeries;
  const uncharted = () => empty("To keep this file small, only the busiest queues have charts.");
  const step = data.boundaries.length > 1 ? `, as the mean of each ${duration(data.boundaries[1] - data.boundaries[0])}` : "";
  const classes = data.classes.map((each, i) => ({ name: each.class, count: each.count, waits: data.classWaits[i] }));
  const curves = largest(classes, (each) => each.count).slice(0, 8).map((each, i) => ({ ...each, color: palette(i) }));
  fill(overview, pageHeader(),
    data.missed > 0 && h("p", { class: "warning" }, `${counted(data.missed, "decision")} had expired or could not be read. Work that they admitted is not charged.`),
    tiles(figures),
    h("div", { class: "cards" },
      card({ title: "Usage against quota", about: `${label} held by admitted workloads${step}`, wide: true },
        series ? usageChart(series) : uncharted()),
      card({ title: "Backlog", about: `Workloads waiting for room${step}` },
        series ? backlogChart(series) : uncharted()),
      card({ title: "Waits by class", about: `The share admitted within a given time, over all queues${classes.length > 8 ? ", for the 8 largest classes" : ""}` },
        waitChart("Waits by class", curves, 196)),
      card({ title: "Evictions by reason", about: "Attempts that were told to stop" }, evictionBars(figures)),
      card({ title: "Wasted work", about: `${label}-hours held by attempts that were cut short: the queues with most` }, wasteBars()),
    ),
  );
}

const WAIT_COLUMNS = [
  { name: "Workloads", value: (row) => row.count, show: number },
  { name: "Never admitted", value: (row) => row.neverAdmitted, show: number },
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
  const name = { name: "Queue", text: true, value: (row) => row.queue, show: (text, row) => link(text, () => focusOn(row)) };
  const share = (value) => ({ name: "Share", value, show: (used) => percent(total ? used / total : null) });
  const omitted = (count, file) => (count ? ` ${number(count)} smaller ones are only in ${file}.` : "");
  const fullest = Math.max(1, ...queues.map((queue) => usageOf(queue)?.utilization ?? 0));
  const quotaBar = (ratio) => ratio == null ? h("span", { class: "muted" }, "no quota")
    : meter([[Math.min(ratio, 1), "own"], [Math.max(0, ratio - 1), "borrowed"]], fullest, 1);
  fill(lists,
    tableCard({ title: "Classes", wide: true }, [
      { name: "Class", text: true, value: (row) => row.class }, ...WAIT_COLUMNS,
      { name: "Unfinished", value: (row) => row.unfinished, show: number },
      { name: "Mean time to finish", value: (row) => row.timeToFinishMs.mean, show: duration },
    ], largest(data.classes, (row) => row.count)),
    tableCard({ title: "Queues", about: `Choose a queue to see its own charts.${omitted(data.omittedQueues, "queues.csv")}`, wide: true }, [
      name, { name: "Cohort", text: true, value: (row) => row.cohort }, ...WAIT_COLUMNS,
      { name: `Mean ${label}`, value: (row) => usageOf(row)?.mean, show: inUnits },
      { name: "Of quota", value: (row) => usageOf(row)?.utilization, show: percent },
      { name: "", text: true, value: (row) => usageOf(row)?.utilization, show: quotaBar },
    ], queues),
    tableCard({ title: "Chargeback by queue", about: `${label}-hours. Borrowed and wasted are parts of used.` }, [
      name,
      { name: "Used", value: usedBy, show: inHours },
      { name: "Borrowed", value: (row) => usageOf(row)?.borrowedSeconds ?? 0, show: inHours },
      { name: "Wasted", value: wasteOf, show: inHours },
      share(usedBy),
    ], queues, 8),
    tableCard({ title: "Chargeback by user", about: `${label}-hours, in each queue.${omitted(data.omittedUsers, "summary.json")}` }, [
      { name: "User", text: true, value: ([, user]) => user, show: (user) => user || h("span", { class: "muted" }, "not given") },
      { name: "Queue", text: true, value: ([queue]) => queue },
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
