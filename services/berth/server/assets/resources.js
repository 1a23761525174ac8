// The one resource that tiles, meters and lists show.

const chosenResource = stored("resource");

const isIgnored = (name) => overview().ignoredResources.some((prefix) => name.startsWith(prefix));

function poolResources() {
  const { nominal, usage, status } = overview();
  return [...new Set([nominal, usage, status.capacity].flatMap(Object.keys))].sort();
}

// Unless the user has chosen, it is worked out each time, and so moves to GPUs when they arrive.
function shownResource() {
  const { nominal, usage, status, deviceResources } = overview(), names = poolResources();
  if (names.includes(chosenResource.get())) return chosenResource.get();
  const present = names.filter((name) => [nominal, usage, status.capacity].some((amounts) => own(amounts, name)));
  const counting = present.filter((name) => !isIgnored(name));
  return present.find((name) => name.endsWith("gpu")) ?? present.find((name) => deviceResources.includes(name))
    ?? [counting, present, names].map((some) => (some.includes("cpu") ? "cpu" : some[0])).find(Boolean);
}

// Set for each drawing.
let resource = null;
const of = (amounts) => own(amounts, resource);
const inUnits = (value) => amount(value, resource);

function resourcePicker() {
  const names = poolResources();
  return names.length > 1 && h("label", { class: "picker" }, muted("Show"),
    choice("Resource", names, resource, (name) => { chosenResource.set(name); draw(); }));
}
