// Each view has an address in the URL's hash. Going back finds it as it was left.

const REMEMBERED_VISITS = 30;

const address = (view, name, parameters = {}) => {
  const query = queryString(parameters);
  return `#/${view}${name == null ? "" : `/${encodeURIComponent(name)}`}${query && `?${query}`}`;
};

function readPlace() {
  // Berth 0.1 linked to a workload in this way.
  const why = new URLSearchParams(location.hash.slice(1)).get("why");
  if (why != null) return { view: "jobs", name: why, parameters: {} };
  const [, view, name, query] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/);
  const parameters = Object.fromEntries(new URLSearchParams(query));
  try {
    return { view, name: name ? decodeURIComponent(name) : null, parameters };
  } catch {
    return { view, name, parameters };
  }
}

// A visit is one entry of the browser's history, with all that its view keeps.
const visits = new Map();
let visit = null, place = readPlace();

function kept(name, make) {
  if (!visit.memory.has(name)) visit.memory.set(name, make());
  return visit.memory.get(name);
}

function setParameters(changes) {
  history.replaceState(history.state, "", address(place.view, place.name, { ...place.parameters, ...changes }));
  place = readPlace();
  draw();
}

function go(hash) {
  history.pushState(null, "", hash);
  arrive();
}

const regionOf = (node) => node.closest("section, header")?.ariaLabel;

function arrive() {
  const left = visit, focused = document.activeElement;
  if (left) Object.assign(left, { scroll: scrollY, link: focused.hash && { hash: focused.hash, region: regionOf(focused) } });
  if (!history.state?.visit) history.replaceState({ visit: `${Math.random()}`, hasPrevious: left != null }, "");
  const key = history.state.visit;
  [visit, place] = [visits.get(key) ?? { key, memory: new Map(), scroll: 0 }, readPlace()];
  visits.delete(key);
  visits.set(key, visit);
  if (visits.size > REMEMBERED_VISITS) visits.delete(visits.keys().next().value);
  document.querySelector("dialog")?.close();
  draw();
  if (!left) return;
  scrollTo(0, visit.scroll);
  const isLink = (node) => node.hash === visit.link?.hash && regionOf(node) === visit.link.region;
  const target = [...document.links].find(isLink) ?? (focused.isConnected && focused.matches("input") ? focused : document.querySelector("main"));
  target?.focus({ preventScroll: true });
}
