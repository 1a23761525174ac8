// Runs side by side. The first is the baseline, and time is counted from each run's own start.

const data = JSON.parse(document.getElementById("data").textContent);
const runs = data.runs.map((run, i) => ({
  ...run, ...lineStyle(i), boundaries: run.boundaries.map((time) => time - run.boundaries[0]),
  unstarted: data.pool.runs[i].neverAdmitted + data.pool.runs[i].rejected,
}));
const label = labelOf(data.resource);
const MOST_VERDICTS = 8;
// In the order in which they need a reader's attention.
const TONES = { loses: "bad", mixed: "mixed", gains: "good", same: "muted" };

// Work that was lost flatters the waits, so it is shown beside them: each kind that any run has.
const LOSSES = [
  ["Rejected", "rejected"], ["Never admitted", "neverAdmitted"], ["Killed", "killed"],
  ["Evicted", "evicted"], ["Failed", "failed"], ["Cancelled", "cancelled"],
].filter(([, field]) => data.pool.runs.some((measures) => measures[field]));

const MEASURES = [
  ["Mean wait", "meanWaitMs", duration],
  ["p95 wait", "p95WaitMs", duration],
  ["Slowdown", "meanBoundedSlowdown", number],
  ["Use of quota", "utilization", percent],
  [`${label}-hours`, "usedSeconds", (seconds) => hours(seconds, data.resource)],
  ["Evictions", "evictions", number],
  [`Wasted ${label}-hours`, "wastedSeconds", (seconds) => hours(seconds, data.resource)],
];

const ONLY_OF = { utilization: ["Pool", "Queue"], usedSeconds: ["User"] };

const arrow = (before, after, size, tone) =>
  h("span", { class: `small ${tone}` }, `${after > before ? "▲" : "▼"}${size}\u2002`);

function lossChange(row, field) {
  const before = row.baseline?.[field], after = row[field];
  return before != null && before !== after && arrow(before, after, "", after < before ? "good" : "bad");
}

function change(row, field) {
  const before = row.baseline?.[field], after = row[field];
  if (before == null || after == null || Math.abs(after - before) <= 0.005 * before) return null;
  // A percentage of a percentage would be misread.
  const size = !before || field === "utilization" ? "" : after >= 3 * before ? `×${number(after / before)}` : percent(Math.abs(after / before - 1));
  // Where other work runs than before, less is not better.
  const isNeutral = field === "utilization" || field === "usedSeconds" || row.worseOff || row.betterOff;
  return arrow(before, after, size, isNeutral ? "muted" : after < before ? "good" : "bad");
}

const rowsOf = (lines) => lines.flatMap((line) =>
  line.runs.map((measures, i) => measures && { ...measures, name: line.name, run: runs[i], baseline: line.runs[0] }).filter(Boolean));
const verdictOf = (row) => row.verdict && h("b", { class: TONES[row.verdict] }, row.verdict);
const moveOf = (row) => row.movedTo.length > 0 && `now in ${row.movedTo.slice(0, 3).join(", ")}${row.movedTo.length > 3 ? " and more" : ""}`;

// The verdict follows the names, so that a narrow screen shows them together.
const columns = (kind) => [
  nameColumn("Run", (row) => row.run.name),
  { name: "Verdict", text: true, value: (row) => row.verdict, show: (_, row) => verdictOf(row) },
  { name: "Workloads", value: (row) => row.submitted, show: number },
  ...LOSSES.map(([name, field]) => ({ name, value: (row) => row[field], show: (value, row) => [lossChange(row, field), number(value)] })),
  ...MEASURES.filter(([, field]) => ONLY_OF[field]?.includes(kind) ?? true).map(([name, field, format]) => ({
    name, value: (row) => row[field], show: (value, row) => [change(row, field), format(value)],
  })),
];

function linesCard(options, kind, lines) {
  const show = (name, row) => wholeName(name, moveOf(row) && h("small", {}, moveOf(row)));
  const name = { ...nameColumn(kind, (row) => row.name), pinned: true, show };
  return tableCard({ ...options, wide: true }, [name, ...columns(kind)], rowsOf(lines), 8 * runs.length);
}

function verdictsCard(run) {
  const rows = rowsOf(movers).filter((row) => row.run === run);
  const groups = Object.keys(TONES).map((verdict) => [verdict, rows.filter((row) => row.verdict === verdict)]);
  const changed = groups.flatMap(([verdict, group]) => (verdict === "same" ? [] : group));
  const tally = groups.filter(([, group]) => group.length).map(([verdict, group]) => `${verdict}: ${number(group.length)}`);
  const item = (row) => h("li", {}, verdictOf(row),
    h("div", {}, h("p", {}, kind === "user" ? `user ${row.name}` : row.name), remark([...row.reasons, moveOf(row)].filter(Boolean).join("; "))));
  return card({ title: `With ${run.name}`, about: [`By ${kind}, against ${runs[0].name}`, ...tally].join(" · ") },
    changed.length ? h("ul", { class: "verdicts" }, changed.slice(0, MOST_VERDICTS).map(item)) : empty("Nobody gains or loses."),
    changed.length > MOST_VERDICTS && remark(`${number(changed.length - MOST_VERDICTS)} more are in the table below.`),
  );
}

function usageLayers() {
  const layer = (run, part) => ({
    ...run, values: (own(run.series.resources, data.resource)?.[part] ?? []).map((value) => value / unitOf(data.resource)),
  });
  const quotas = runs.map((run) => ({ ...layer(run, 2), name: `Quota, ${run.name}`, dashed: true, dashes: null }));
  const alike = new Set(quotas.flatMap((quota) => quota.values)).size === 1;
  const longest = quotas.reduce((a, b) => (b.boundaries.at(-1) > a.boundaries.at(-1) ? b : a));
  const shown = alike ? [{ ...longest, name: "Quota", color: "ink" }] : quotas;
  return [...runs.map((run) => layer(run, 0)), ...shown.filter((quota) => quota.values.some(Boolean))];
}

function waitBars(line) {
  return rowsOf([line]).map((row, i) => {
    const lost = row.rejected + row.neverAdmitted + row.killed + row.evicted;
    return {
      name: [i === 0 && h("p", {}, row.name), remark(row.run.name)], value: row.meanWaitMs ?? 0, color: row.run.color,
      text: [duration(row.meanWaitMs), lost > 0 && h("p", { class: "bad small" }, `${number(lost)} of ${number(row.submitted)} lost`)],
    };
  });
}

const users = data.users.map((line) => ({ ...line, name: line.name || "(not given)" }));
const [kind, movers] = [["queue", data.queues], ["class", data.classes], ["user", users]].find(([, lines]) => lines.length > 1) ?? ["queue", data.queues];
const topWaits = movers.slice(0, Math.ceil(6 / runs.length)).flatMap(waitBars);
const omitted = data.omittedQueues ? ` ${number(data.omittedQueues)} more are only in comparison.json.` : "";

document.body.append(
  h("header", {}, h("div", {}, heading(data.title), h("p", { class: "muted" }, `${runs.length} runs, measured against ${runs[0].name}`))),
  h("div", { class: "cards" },
    h("div", { class: "summaries wide" }, runs.slice(1).map(verdictsCard)),
    card({ title: "All workloads", wide: true }, table(columns("Pool"), rowsOf([data.pool]))),
    card({ title: "Usage", about: `${label} held by admitted workloads` },
      data.isUncounted ? empty(`${data.resource} is in ignoredResources, so its use is not counted.`) : timeChart("Usage over time", usageLayers())),
    card({ title: "Backlog", about: "Workloads waiting for room" },
      timeChart("Backlog over time", runs.map((run) => ({ ...run, values: run.series.pending })))),
    card({ title: "Waits", about: "The share of all submissions admitted within a given time" }, waitChart("Waits", runs)),
    card({ title: `Mean wait by ${kind}`, about: "Those that change most. Lost is rejected, never admitted, killed or evicted for good" },
      topWaits.length ? bars(topWaits) : empty("No workloads.")),
    linesCard({ title: "Classes" }, "Class", data.classes),
    linesCard({ title: "Queues", about: `Each has the same workloads in every run. Those that change most come first.${omitted}` }, "Queue", data.queues),
    users.length > 0 && linesCard({ title: "Users", about: "Over all queues. Those whose work changes most come first." }, "User", users),
  ),
  h("footer", {}, [
    ...data.notes,
    `${data.rule} Killed is at a run time limit, and evicted is for good. Waits are of the workloads that started. ` +
      "Slowdown is (wait + run) / run, with a run of at least 10 s.",
  ].map((note) => h("p", {}, note))),
);
