// Nodes: as tiles in the pool's view, and one by itself.

const NAMES_ON_A_TILE = 3;

function maintenance({ startTime, endTime }) {
  if (startTime == null && endTime == null) return null;
  return joined([startTime > overview().now && `from ${when(startTime)}`, endTime && `until ${when(endTime)}`], " ").join("") || "under way";
}

const nodeMeter = (node, name) => {
  const used = own(node.allocated, name) ?? 0;
  return meter([[used, node.state === "ready" ? "own" : "muted"]], Math.max(used, own(node.capacity, name) ?? 0));
};

function nodeTile(node) {
  const [held, capacity] = [node.workloads.length, of(node.capacity)], shown = node.workloads.slice(0, NAMES_ON_A_TILE);
  const notice = joined([maintenance(node) && `Maintenance ${maintenance(node)}`, node.reason]);
  return h("div", { class: "node", "data-key": node.node },
    h("p", { class: "head" }, nodeLink(node.node), node.state !== "ready" && pill(node.state)),
    nodeMeter(node, resource),
    h("p", { class: "muted" }, capacity ? `${inUnits(of(node.allocated) ?? 0)} of ${inUnits(capacity)}` : `no ${shortName(resource)}`, ` · ${held ? counted(held, "job") : "idle"}`),
    notice.length > 0 && h("p", { class: "notice" }, notice),
    h("p", { class: "held" }, shown.map(jobLink),
      held > shown.length && h("a", { class: "more", href: address("nodes", node.node) }, `and ${number(held - shown.length)} more`)));
}

const nodesPanel = () => pagedPanel({
  title: "Nodes", about: "Those that need attention come first", path: "nodes", size: PHONE.matches ? 6 : 9, filter: "Filter nodes",
  content: (rows) => (rows.length ? h("div", { class: "nodes" }, rows.map(nodeTile)) : empty("No node has reported. Start one with: berth agent")),
});

const chips = (texts) => texts.length > 0 && h("span", { class: "chips" }, texts.map((text) => h("code", {}, text)));

const nodeFacts = (node) => facts({
  State: [joined([node.state, node.detail !== node.state && node.detail], ": ")],
  Reason: [node.reason],
  Maintenance: [maintenance(node)],
  Labels: [chips(Object.entries(node.labels).map((pair) => pair.join("=")))],
  Taints: [chips(node.taints.map(({ key, value, effect }) => `${key}${value ? `=${value}` : ""}:${effect}`))],
  Agent: [node.static && "None needed: the node is static", node.version && `Version ${node.version}`, node.runsCommands === false && "It runs no commands"],
});

function capacityTable(node) {
  const [capacity, used] = [node.capacity, node.allocated].map((amounts) => (name) => own(amounts, name) ?? 0);
  return rowTable([
    { name: "Resource", class: "prose", cell: (name) => name },
    { name: "Use", class: "gauge", cell: (name) => nodeMeter(node, name) },
    { name: "Allocated", class: "number", cell: (name) => withUnit(used(name), name) },
    { name: "Free", class: "number minor", cell: (name) => withUnit(Math.max(0, capacity(name) - used(name)), name) },
    { name: "Capacity", class: "number", cell: (name) => withUnit(capacity(name), name) },
  ], Object.keys({ ...node.capacity, ...node.allocated }), (name) => name);
}

function nodeView(name) {
  const source = watchOne(`nodes/${encodeURIComponent(name)}`), node = found(source);
  const states = { Now: { state: HOLDING }, Failed: STATE_TABS.Failed, Finished: STATE_TABS.Finished };
  return [
    titleBar("Node", name, { state: node?.state, about: node && `It holds ${counted(node.workloads.length, "job")}`, tools: resourcePicker() }),
    loaded(source, (value) => (node
      ? columnsOf(panel({ title: "Status" }, nodeFacts(node)), panel({ title: "Capacity" }, capacityTable(node)))
      : notFound(value))),
    workloadPanel({ title: "Jobs", about: "On this node", query: { node: name }, size: 100, states }),
  ];
}
