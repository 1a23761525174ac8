// Runs side by side. The first is the baseline, and time is counted from each run's own start.

const data = JSON.parse(document.getElementById("data").textContent);
const runs = data.runs.map((run, i) => ({
  ...run, color: palette(i), boundaries: run.boundaries.map((time) => time - run.boundaries[0]),
}));
const label = labelOf(data.resource);

// Each is [heading, field, format, whether less is better].
const MEASURES = [
  ["Never admitted", "neverAdmitted", number, true],
  ["Mean wait", "meanWaitMs", duration, true],
  ["p95 wait", "p95WaitMs", duration, true],
  ["Slowdown", "meanBoundedSlowdown", number, true],
  ["Use of quota", "utilization", percent, false],
  ["Evictions", "evictions", number, true],
  [`Wasted ${label}-hours`, "wastedSeconds", (seconds) => hours(seconds, data.resource), true],
];

function change(before, after, lessIsBetter) {
  if (before == null || after == null || Math.abs(after - before) <= 0.005 * before) return null;
  const size = !before ? "" : after >= 3 * before ? `×${number(after / before)}` : percent(Math.abs(after / before - 1));
  const tone = !lessIsBetter ? "muted" : after < before ? "good" : "bad";
  return h("span", { class: `small ${tone}` }, `${after > before ? "▲" : "▼"}${size}\u2002`);
}

const rowsOf = (lines) => lines.flatMap((line) =>
  line.runs.map((measures, i) => measures && { ...measures, name: line.name, run: runs[i], baseline: line.runs[0] }).filter(Boolean));

function columns(hasUtilization) {
  const tones = { gains: "good", loses: "bad", same: "muted" };
  return [
    { name: "Run", text: true, value: (row) => row.run.name, show: (name, row) => [swatch(row.run.color), name] },
    { name: "Workloads", value: (row) => row.count, show: number },
    ...MEASURES.filter(([, field]) => hasUtilization || field !== "utilization").map(([name, field, format, lessIsBetter]) => ({
      name, value: (row) => row[field],
      show: (value, row) => [change(row.baseline?.[field], value, lessIsBetter), format(value)],
    })),
    { name: "Verdict", text: true, value: (row) => row.verdict, show: (verdict) => verdict && h("b", { class: tones[verdict] }, verdict) },
  ];
}

const linesCard = (options, kind, lines) =>
  tableCard({ ...options, wide: true }, [{ name: kind, text: true, value: (row) => row.name }, ...columns(kind === "Queue")],
    rowsOf(lines), 8 * runs.length);

function usageLayers() {
  const layer = (run, part) => ({
    ...run, values: (own(run.series.resources, data.resource)?.[part] ?? []).map((value) => value / unitOf(data.resource)),
  });
  const quotas = runs.map((run) => ({ ...layer(run, 2), name: `Quota, ${run.name}`, dashed: true }));
  const alike = new Set(quotas.flatMap((quota) => quota.values)).size === 1;
  const longest = quotas.reduce((a, b) => (b.boundaries.at(-1) > a.boundaries.at(-1) ? b : a));
  const shown = alike ? [{ ...longest, name: "Quota", color: "ink" }] : quotas;
  return [...runs.map((run) => layer(run, 0)), ...shown.filter((quota) => quota.values.some(Boolean))];
}

const [kind, movers] = data.queues.length > 1 ? ["queue", data.queues] : ["class", data.classes];
const waitBars = rowsOf(movers.slice(0, Math.ceil(8 / runs.length))).map((row) => ({
  name: row.run === runs[0] || !row.baseline ? row.name : "", value: row.meanWaitMs ?? 0, text: duration(row.meanWaitMs), color: row.run.color,
}));
const omitted = data.omittedQueues ? ` ${number(data.omittedQueues)} more are only in comparison.json.` : "";

document.body.append(
  h("header", {}, h("div", {}, heading(data.title), h("p", { class: "muted" }, `${runs.length} runs, measured against ${runs[0].name}`))),
  h("div", { class: "cards" },
    card({ title: "All workloads", wide: true }, table(columns(true), rowsOf([data.pool]))),
    card({ title: "Usage", about: `${label} held by admitted workloads` }, timeChart("Usage over time", usageLayers())),
    card({ title: "Backlog", about: "Workloads waiting for room" },
      timeChart("Backlog over time", runs.map((run) => ({ ...run, values: run.series.pending })))),
    card({ title: "Waits", about: "The share admitted within a given time" }, waitChart("Waits", runs)),
    card({ title: `Mean wait by ${kind}`, about: "Those that change most" },
      waitBars.length ? [bars(waitBars), legend(runs)] : empty("No workloads.")),
    linesCard({ title: "Classes" }, "Class", data.classes),
    linesCard({ title: "Queues", about: `Those that change most come first.${omitted}` }, "Queue", data.queues),
  ),
  h("footer", {}, [
    ...data.notes,
    "To gain is to have more workloads admitted, or else a mean wait over 5% shorter. " +
      "Slowdown is (wait + run) / run, with a run of at least 10 s.",
  ].map((note) => h("p", {}, note))),
);
