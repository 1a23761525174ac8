// One queue: its flavors, its use over time, and its work.

const PERIODS = { Hour: HOUR, Day: DAY, Week: 7 * DAY, Month: 30 * DAY };
const CHART_POINTS = 120;
const MOST_CHARTS = 8;

// One for each flavor and resource that the queue has a quota of, uses or asks for.
function accountsOf(queue) {
  const tables = [queue.nominal, queue.usage, queue.reserved, queue.unmetDemand];
  const namesIn = (objects) => [...new Set(objects.flatMap((object) => Object.keys(object ?? {})))];
  return namesIn(tables).flatMap((flavor) => namesIn(tables.map((each) => own(each, flavor))).map((name) => {
    const [quota, used = 0, held = 0, wanted = 0] = tables.map((each) => own(own(each, flavor), name));
    return { flavor, name, quota, used, held, wanted, borrowed: quota == null ? 0 : Math.max(0, used - quota) };
  }));
}

function flavorTable(accounts) {
  const figure = (name, field, more = "") => ({ name, class: `number ${more}`, cell: (row) => amount(row[field], row.name) });
  const gauge = ({ name, used, quota, borrowed }) =>
    (quota == null ? meter([[used, "own"]], Math.max(used, own(overview().status.capacity, name) ?? 0)) : quotaMeter(used, quota, borrowed));
  return !accounts.length ? empty("It has no quota, and uses nothing.") : rowTable([
    { name: "Flavor", class: "lead", cell: (row) => [row.flavor || "any", " ", muted(labelOf(row.name))] },
    { name: "Use", class: "gauge minor", cell: gauge },
    figure("In use", "used"), figure("Quota", "quota"), figure("Borrowed", "borrowed"),
    accounts.some((row) => row.held) && figure("Held for waiting work", "held", "minor"),
    figure("Asked for", "wanted"),
  ], accounts, (row) => `${row.flavor} ${row.name}`);
}

function usageCharts(usage, accounts) {
  const series = usage.series.filter((each) => each.resource === resource);
  if (!series.length) return empty(`It has used no ${shortName(resource)} in this time.`);
  const chart = ({ flavor, values }) => {
    const boundaries = [...values, 0].map((_, i) => usage.since + i * usage.stepMillis), unit = unitOf(resource);
    const quota = accounts.find((each) => each.flavor === flavor && each.name === resource)?.quota;
    const layers = [
      { name: "In use", color: "own", area: true, boundaries, values: values.map((value) => value / unit) },
      quota != null && { name: "Quota now", color: "ink", dashed: true, boundaries: [boundaries[0], boundaries.at(-1)], values: [quota / unit] },
    ].filter(Boolean);
    const label = `${labelOf(resource)}${flavor && ` of ${flavor}`}`;
    return h("figure", { "data-key": flavor }, h("figcaption", {}, label), island(JSON.stringify(layers), () => timeChart(label, layers, 180)));
  };
  const busiest = series.length > MOST_CHARTS ? [...series].sort((a, b) => sum(b.values) - sum(a.values)).slice(0, MOST_CHARTS) : series;
  return [h("div", { class: "figures" }, busiest.map(chart)), busiest !== series && remark(`The ${MOST_CHARTS} most used of ${number(series.length)} flavors`)];
}

function usagePanel(name, accounts) {
  const [period, tools] = tabsFor("period", "Period", PERIODS, "Day"), path = `queues/${encodeURIComponent(name)}/usage`;
  const load = () => ask(path, { since: overview().now - period, points: CHART_POINTS });
  const source = feed(path).want(period, load, { every: 15 * SECOND });
  return panel({ title: "Use over time", about: source.value && `The mean of each ${span(source.value.stepMillis)}. Times are UTC`, wide: true, tools },
    loaded(source, (usage) => usageCharts(usage, accounts)));
}

function queueView(name) {
  const source = watchOne(`queues/${encodeURIComponent(name)}`), queue = found(source);
  const details = () => {
    const accounts = accountsOf(queue), shown = accounts.filter((each) => each.name === resource);
    const total = (field) => sum(shown.map((each) => each[field] ?? 0));
    const quota = shown.some((each) => each.quota != null) ? `quota ${inUnits(total("quota"))}` : "no quota of its own";
    const isCounted = resource && !isIgnored(resource), ineligible = queue.ineligible ?? 0;
    return [
      h("div", { class: "tiles" },
        isCounted && tile(`${labelOf(resource)} in use`, inUnits(total("used")), joined([quota, total("borrowed") > 0 && `${inUnits(total("borrowed"))} borrowed`])),
        admittedTile(queue),
        tile("Waiting", number(queue.pending - ineligible), ineligible ? `and ${number(ineligible)} ineligible` : commonest(queue.blocked)),
        waitTile(queue.oldestPendingTime)),
      panel({ title: "Flavors", about: quotaLegend() }, flavorTable(accounts)),
      sharePanels(name),
      isCounted && usagePanel(name, accounts),
    ];
  };
  return [
    titleBar("Queue", name, { state: queue?.active === false && "stopped", about: queue?.cohort && `In the cohort ${queue.cohort}`, tools: resourcePicker() }),
    loaded(source, (value) => (queue ? details() : notFound(value))),
    workloadPanel({ title: "Jobs", about: LIST_ORDER, query: { queue: name, fold: true } }),
  ];
}
