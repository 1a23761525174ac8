// One job. Its explanation is the scheduler's, while that remembers it, and its record the history's.

// For a job that was rejected or forgotten, of which the last decision is all that is left.
function lastWord(end) {
  const text = end.type === "workload.rejected" ? `was rejected: ${end.message}`
    : end.counts ? `has finished: ${taskStates(end.counts)}` : `has finished: ${end.outcome}`;
  return {
    id: end.id, queue: end.queue, state: "finished", outcome: end.outcome ?? "Rejected", counts: end.counts,
    summary: `${end.id} ${text}${text.endsWith(".") ? "" : "."}`, cancelledBy: end.cancelledBy,
  };
}

function jobFacts(why, record) {
  const position = why.position != null && `number ${number(why.position)} of ${number(why.lineLength)} in line`;
  const priority = why.priority ?? record?.priority, submitted = why.submittedTime ?? record?.submittedTime, { usage } = why;
  const want = (each) => [
    why.wants.length > 1 && `${each.podSet}: `,
    `${counted(each.count, "pod")}${each.minCount ? ` (at least ${each.minCount})` : ""}${each.count > 1 ? ", each" : ""} with ${resourceList(each.requests) || "nothing"}`,
  ];
  const hosts = Object.keys(why.nodes ?? {}), host = (node) => [nodeLink(node), why.nodes[node] > 1 && ` (${why.nodes[node]} pods)`];
  return facts({
    Name: [record?.name !== why.id && record?.name],
    User: [record?.user],
    Queue: [joined([queueLink(why.queue), priority != null && `priority ${priority}`, position], ", ")],
    Array: [record?.array && [jobLink(record.array), `, index ${record.index}`]],
    Tasks: [why.counts && `${number(why.counts.tasks)} in all: ${taskStates(why.counts)}`, record?.unsuccessful && `Did not succeed: ${record.unsuccessful}`],
    Wants: why.wants?.map(want),
    "Runs on": [hosts.length > 0 && firstFew(hosts, 100, host)],
    Submitted: [submitted != null && [when(submitted), muted(` · ${ago(submitted)} ago`)]],
    Finished: [record?.finishedTime != null && [when(record.finishedTime), muted(` · ${ago(record.finishedTime)} ago`)]],
    Ending: [record && ending(record), record?.message && withCode(record.message), record?.by && ["Because of ", jobLink(record.by)]],
    "Cancelled by": [why.cancelledBy ?? record?.cancelledBy],
    Used: [usage?.cpuSeconds != null && `${duration(usage.cpuSeconds * SECOND)} of CPU time`, usage?.peakMemoryBytes != null && `${number(usage.peakMemoryBytes / 2 ** 20)} MiB of memory at most`],
  });
}

function evidence(why) {
  const ofPodSet = (each) => why.wants?.length > 1 && `${each.podSet}: `, eviction = why.lastEviction;
  const onNodes = (each) => [
    [ofPodSet(each), `${number(each.fitted)} of ${counted(each.needed, "pod")} fit, and ${number(each.usable)} of ${counted(each.total, "node")} can take one.`],
    ...(each.excluded ?? []).map((group) => muted(`${number(group.nodes)} excluded: ${words(group.reason).toLowerCase()} ${group.key ?? ""}`)),
  ];
  return facts({
    Ahead: why.ahead?.map((each) => [jobLink(each.first), each.workloads > 1 && ` and ${number(each.workloads - 1)} more`, each.user && ` of ${each.user}`]),
    Order: why.standing?.map(withCode),
    Quota: why.quota?.map((each) => [ofPodSet(each), each.flavor && h("b", {}, `${each.flavor}: `), each.message]),
    Nodes: why.nodeFindings?.flatMap(onNodes),
    Preemption: [why.preemption],
    "Waits for": [why.waitsFor?.length > 0 && firstFew(why.waitsFor, 100, jobLink)],
    "Root cause": [why.rootCause && jobLink(why.rootCause)],
    Gates: why.gates,
    "Not before": [why.notBeforeTime && when(why.notBeforeTime)],
    Next: [why.reservedFrom && `Room is held from ${when(why.reservedFrom)}`, why.latestStart && `It starts by ${when(why.latestStart)}`,
      !why.latestStart && why.likelyStart && `Going by the time limits, it is likely to start at ${when(why.likelyStart)}`],
    Evicted: [eviction && `${words(eviction.reason)}: ${eviction.message}`, eviction?.by && ["By ", jobLink(eviction.by)]],
  });
}

// The record outlives the scheduler's own account, which has more detail.
function historyOf(why, record) {
  if (why.history?.length || !record) return why.history ?? [];
  return [
    { time: record.submittedTime, message: `submitted to ${record.queue}` },
    ...(record.attempts ?? []).flatMap((each) => [
      { time: each.admittedTime, message: `admitted, attempt ${each.attempt}` },
      each.reason && each.releasedTime != null && { time: each.releasedTime, message: `attempt ${each.attempt} ended: ${words(each.reason).toLowerCase()}` },
    ]),
    record.outcome && { time: record.finishedTime, message: record.outcome.toLowerCase() },
  ].filter(Boolean);
}

const timeline = (entries) =>
  h("ol", { class: "timeline" }, entries.map(({ time, message }) => h("li", { "data-key": `${time} ${message}` }, muted(when(time)), h("span", {}, message))));

function attemptsPanel(why, record) {
  const result = (row) => {
    if (row.releasedTime == null) return pill(HOLDING.includes(why.state) ? why.state : "admitted");
    const isLast = record.outcome && row === record.attempts.at(-1) && row.releasedTime >= record.finishedTime;
    const detail = ending(isLast ? { ...record, reason: record.reason ?? row.reason } : row);
    return [pill(isLast ? record.outcome.toLowerCase() : "requeued"), " ", h("span", { class: "detail" }, detail), row.message && h("span", { class: "below" }, row.message)];
  };
  return panel({ title: "Attempts", wide: true }, rowTable([
    { name: "No.", cell: (row) => row.attempt },
    { name: "Admitted", class: "minor", cell: (row) => when(row.admittedTime) },
    { name: "For", cell: (row) => span((row.releasedTime ?? overview().now) - row.admittedTime) },
    { name: "Nodes", class: "prose", cell: (row) => (row.nodes ? firstFew(Object.keys(row.nodes), 8, nodeLink) : "–") },
    { name: "Granted", class: "extra prose", cell: (row) => Object.entries(row.granted ?? {}).map(([flavor, amounts]) => `${resourceList(amounts)}${flavor && ` of ${flavor}`}`).join("; ") },
    { name: "Result", class: "state", cell: result },
  ], record.attempts, (row) => row.attempt));
}

async function cancelJob(why, state) {
  const text = why.counts ? "All its tasks that have not finished are cancelled, and those that run are stopped."
    : why.state === "waiting" ? "It leaves its queue, and loses its place." : "It is stopped, and is not run again.";
  if (state.isAsking || !(await confirmed({ title: `Cancel ${why.id}?`, text, yes: "Cancel the job", no: "Keep it" }))) return;
  Object.assign(state, { isAsking: true, answer: "Asking the scheduler…", isRefused: false });
  draw();
  // The button goes once the job has finished.
  document.querySelector(".reply")?.focus({ preventScroll: true });
  try {
    state.answer = (await ask(workloadPath(why.id), {}, { method: "DELETE", patience: 2 * PATIENCE })).message;
  } catch (failure) {
    state.answer = failure.status ? `Not cancelled: ${failure.message}` : `It may or may not have been cancelled: ${failure.message}`;
    state.isRefused = true;
  }
  state.isAsking = false;
  draw();
}

function remedies(title, texts) {
  return texts?.length > 0 && h("div", { class: "remedies" }, h("h2", {}, title), h("ul", {}, texts.map((text) => h("li", {}, withCode(text)))));
}

function jobDetails(why, record) {
  const grounds = evidence(why), history = historyOf(why, record), hasGrounds = grounds.hasChildNodes();
  return [
    h("div", { class: "answer" }, h("p", {}, withCode(why.summary)),
      remedies("What would help", why.remedies?.filter((text) => !why.operatorRemedies?.includes(text))),
      remedies("What an operator could do", why.operatorRemedies)),
    columnsOf(
      panel({ title: "Details", wide: !hasGrounds && !history.length }, jobFacts(why, record)),
      hasGrounds && panel({ title: "Why" }, grounds),
      history.length > 0 && panel({ title: "History", wide: hasGrounds }, timeline(history))),
    record?.attempts?.length > 0 && [attemptsPanel(why, record), outputPanel(record)],
    why.counts && workloadPanel({ title: "Tasks", about: taskStates(why.counts), query: { array: why.id }, nothing: "No tasks here." }),
  ];
}

function jobView(id) {
  const source = watchOne(workloadPath(id, "/why")), history = watchOne(workloadPath(id, "/history")), record = found(history);
  const answer = found(source), why = answer?.type ? lastWord(answer) : answer;
  const cancelling = kept("cancelling", () => ({}));
  // While the history is being indexed the owner is not known, and the server decides.
  const isAllowed = history.value instanceof Failure ? session.caller != null : mayActFor(record?.user);
  const mayCancel = why && why.state !== "finished" && isAllowed;
  return [
    titleBar(why?.counts ? "Array" : "Job", id, {
      state: why && stateOf(why), tools: mayCancel && h("button", { class: "danger", onclick: () => cancelJob(why, cancelling) }, "Cancel…"),
    }),
    h("p", { class: cancelling.isRefused ? "reply problem" : "reply", role: "status", tabindex: -1, "data-key": "reply" }, cancelling.answer),
    loaded(source, (value) => (why ? jobDetails(why, record) : notFound(value))),
  ];
}
