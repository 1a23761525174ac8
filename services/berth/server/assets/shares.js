// A queue's recent use by user, and its budgets.

const NO_USER = "(not given)";
const userName = (user) => (user == null ? muted(NO_USER) : h("span", { class: "name" }, user));
const hoursLabel = (name) => `${name === "cpu" ? "core" : labelOf(name)} hours`;
// What has all but faded would be a long row of zeros.
const inHours = (value, name) => (value > 0 && value / unitOf(name) < 0.01 ? "<0.01" : amount(value, name));

function recentUsePanel(queue, halfLife, tools) {
  const used = (amounts) => of(amounts) ?? 0, users = queue.users ?? [], most = Math.max(...users.map((each) => used(each.usedHours)));
  const summary = facts({
    "The queue": [`${inHours(used(queue.usedHours), resource)} ${hoursLabel(resource)}`
      + (used(queue.borrowedHours) > 0 ? `, of which ${inHours(used(queue.borrowedHours), resource)} borrowed` : "")],
    "Line order": [words(queue.lineOrder)],
    Next: [queue.next && [jobLink(queue.next), queue.nextUser && ` of ${queue.nextUser}`]],
  });
  const table = rowTable([
    { name: "User", class: "lead", cell: (row) => userName(row.user) },
    { name: "Use", class: "gauge minor", cell: (row) => meter([[used(row.usedHours), "own"]], most) },
    { name: `Recent ${hoursLabel(resource)}`, class: "number", cell: (row) => inHours(used(row.usedHours), resource) },
    users.some((row) => row.weight !== 1) && { name: "Weight", class: "number minor", cell: (row) => number(row.weight) },
    { name: `${labelOf(resource)} held`, class: "number minor", cell: (row) => inUnits(used(row.held)) },
    { name: "Running", class: "number minor", cell: (row) => number(row.running) },
    { name: "Waiting", class: "number", cell: (row) => number(row.waiting) },
  ], users, (row) => row.user ?? "");
  return panel({ title: "Recent use", about: `It halves every ${span(halfLife * SECOND)}`, wide: true, tools }, summary, users.length > 0 && table,
    tools?.value.trim() ? !users.length && empty("No use by this user is remembered.")
      : users.length < queue.userCount && remark(`The ${number(users.length)} of ${number(queue.userCount)} users who have used most`));
}

function budgetPanel(queue) {
  const rows = [...(queue.budgets ?? []), ...(queue.users ?? []).flatMap(({ user, budgets = [] }) => budgets.map((each) => ({ ...each, user: user ?? NO_USER })))];
  const figure = (name, value, more = "") => ({ name, class: `number ${more}`, cell: (row) => inHours(value(row), row.resource) });
  const about = [swatch("own"), "spent\u2003", swatch("waiting"), "committed to running work by its limits"];
  return rows.length > 0 && panel({ title: "Budgets", about, wide: true }, rowTable([
    { name: "Budget", class: "lead", cell: (row) => [row.user && `${row.user} in `, `${row.kind} ${row.name} `, muted(hoursLabel(row.resource))] },
    { name: "Use", class: "gauge minor", cell: (row) => meter([[row.spent, "own"], [row.committed, "waiting"]], Math.max(row.hours, row.spent + row.committed)) },
    figure("Granted", (row) => row.hours), figure("Spent", (row) => row.spent, "minor"), figure("Committed", (row) => row.committed, "minor"),
    figure("Left", (row) => Math.max(0, row.hours - row.spent - row.committed)),
    { name: "Renews", class: "prose", cell: (row) => (row.renewalTime == null ? "never" : when(row.renewalTime)) },
  ], rows, (row) => JSON.stringify([row.kind, row.name, row.user, row.resource])));
}

function sharePanels(name) {
  const state = kept("shares", () => ({ user: "", isCrowded: false, every: 3 * SECOND }));
  const source = watch("shares", { queue: name, user: state.user.trim() }, { every: state.every }), queue = source.value?.queues[0];
  if (!queue) return source.failure && loaded(source);
  // The server ranks all the users for each answer.
  state.every = Math.max(3 * SECOND, queue.userCount ?? 0);
  state.isCrowded ||= (queue.users ?? []).length < queue.userCount;
  const tools = state.isCrowded ? filterBox("Exact user", state.user, (user) => { state.user = user; drawSoon(); }) : null;
  const halfLife = source.value.halfLifeSeconds;
  return [loaded(source, () => null), halfLife != null && resource && recentUsePanel(queue, halfLife, tools), budgetPanel(queue)];
}
