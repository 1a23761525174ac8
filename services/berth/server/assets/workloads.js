// Lists of workloads, and the views that are one such list.

const HOLDING = ["admitted", "running", "evicting"];
const ALL_STATES = ["waiting", ...HOLDING, "finished"];
const STATE_TABS = {
  All: { state: ALL_STATES },
  Waiting: { state: "waiting" },
  Running: { state: HOLDING },
  Failed: { state: ["failed", "evicted", "rejected"] },
  Finished: { state: "finished" },
};
// The server looks at only so much for one request, so a page can come short.
const MOST_REQUESTS_A_PAGE = 50;

async function loadWorkloads(query, size, start, turn) {
  const page = { items: [], next: start.cursor, total: start.total };
  let requests = 0;
  do {
    const { items, total, next } = await ask("workloads", { ...query, limit: size - page.items.length, cursor: page.next });
    page.items.push(...items);
    [page.total, page.next] = [page.total ?? total, next];
    turn.rest = ++requests * (REFRESH / 2);
  } while (page.next != null && page.items.length < size && requests < MOST_REQUESTS_A_PAGE && turn.isWanted());
  return page;
}

const stateOf = (row) => row.outcome?.toLowerCase() ?? row.state;
const isFolded = (row) => row.tasks > 1;

const ending = ({ outcome, reason, exitCode }) =>
  [reason && reason !== outcome && words(reason), exitCode && `exit code ${exitCode}`].filter(Boolean).join(", ");

function standing(row) {
  if (row.state === "finished") return ending({ ...row, reason: row.endReason });
  if (row.state === "waiting") return row.reason && words(row.reason);
  const nodes = Object.keys(row.nodes ?? {});
  return nodes.length > 1 ? `on ${counted(nodes.length, "node")}` : nodes.map(nodeLink);
}

function workloadName(row) {
  const about = isFolded(row) ? counted(row.tasks, "task") : row.name !== row.array && row.name;
  return [
    jobLink(isFolded(row) ? row.array : row.id), about && h("span", { class: "below" }, about),
    h("span", { class: "below when-narrow" }, joined([row.queue, row.user, of(row.requests) > 0 && `${withUnit(of(row.requests), resource)} ${shortName(resource)}`, ago(row.since)])),
  ];
}

function workloadColumns(rows, query) {
  const isLine = query.state === "waiting";
  return [
    { name: "Job", class: "lead", cell: workloadName, by: (row) => row.id },
    !query.queue && !query.array && { name: "Queue", class: "minor", cell: (row) => queueLink(row.queue), by: (row) => row.queue },
    !query.user && !query.array && rows.some((row) => row.user) && { name: "User", class: "extra", cell: (row) => row.user ?? "–", by: (row) => row.user ?? "" },
    isLine && query.eligible !== false && { name: "Place", class: "number minor", cell: (row) => number(row.position), by: (row) => row.position ?? 0 },
    resource && { name: `${labelOf(resource)}${query.node ? " in all" : ""}`, class: "number minor", cell: (row) => inUnits(of(row.requests)), by: (row) => of(row.requests) ?? 0 },
    { name: "Since", class: "number minor", cell: (row) => h("span", { title: when(row.since) }, ago(row.since)), by: (row) => -row.since },
    isLine ? { name: "Reason", class: "state", cell: standing, by: (row) => row.reason ?? "" }
      : { name: "State", class: "state", cell: (row) => [pill(stateOf(row)), " ", h("span", { class: "detail" }, standing(row))], by: stateOf },
  ];
}

function workloadList(query, size, nothing) {
  const question = queryString(query), trail = kept("trail", () => ({}));
  // Where each page so far began. Only the first is told the total.
  if (trail.question !== question) Object.assign(trail, { question, starts: [{ cursor: null, skipped: 0 }] });
  const start = trail.starts.at(-1);
  const source = feed("workloads").want(`${question} ${start.cursor}`,
    async (turn) => ({ ...(await loadWorkloads(query, size, start, turn)), query, nothing, skipped: start.skipped, isFirst: start.cursor == null }));

  return loaded(source, (page) => {
    const { items, total, next } = page, columns = workloadColumns(items, page.query);
    const keyOf = (row) => (isFolded(row) ? `${row.array} ${stateOf(row)} ${row.reason}` : `${row.id} ${row.submittedTime}`);
    const none = !source.isCurrent ? "Looking…" : next != null ? "Nothing so far. Next looks further back." : page.isFirst ? page.nothing : "There are no more.";
    const turn = (change) => () => source.isCurrent && change();
    return [
      // Sorting one page of several would mislead.
      !items.length ? empty(none) : page.isFirst && next == null ? sortableTable("workloads", columns, items, keyOf) : rowTable(columns, items, keyOf),
      pages({
        skipped: page.skipped, count: items.length, total,
        previous: !page.isFirst && turn(() => trail.starts.pop()),
        next: next != null && turn(() => trail.starts.push({ cursor: next, skipped: page.skipped + items.length, total })),
      }),
    ];
  });
}

function workloadPanel({ query, size = 25, states = STATE_TABS, initial, nothing = "No jobs here.", ...options }) {
  const [chosen, tools] = tabsFor("state", "State", states, initial);
  return panel({ wide: true, ...options, tools }, workloadList({ ...query, ...chosen }, size, nothing));
}

const LIST_ORDER = "Live work comes first, then what finished last";

function myJobsView() {
  if (!session.caller) return signInView();
  const { user } = session.caller;
  return [
    titleBar(null, "My jobs", { about: `Submitted by ${user}`, tools: resourcePicker() }),
    workloadPanel({ title: "Jobs", about: LIST_ORDER, query: { user, fold: true }, size: 50, nothing: "You have no jobs here. Submit one with: berth submit" }),
  ];
}

function searchView() {
  const search = (place.parameters.q ?? "").trim();
  return [
    titleBar(null, search ? `Jobs that match “${search}”` : "All jobs", { about: "By id, name, user or queue, in every state", tools: resourcePicker() }),
    workloadPanel({ title: "Jobs", about: LIST_ORDER, query: { search, fold: true }, size: 50, nothing: search ? "Nothing matches." : "No jobs here." }),
  ];
}
