// Views build their whole tree for each drawing, and only the differences reach the document.
// An element that stays keeps its focus, its selection, its scrolling and a click that has begun.

const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit", "onkeydown"];

// `build` fills it once for each `key`, and drawings leave its content alone.
const island = (key, build, attributes = {}) =>
  Object.assign(h("div", { ...attributes, "data-key": key, "data-island": "" }), { build });

function patch(node, ...content) {
  patchChildren(node, h("div", {}, content));
  for (const each of node.querySelectorAll("[data-island]:empty")) fill(each, each.build());
}

// Children are the same if their `data-key` is, or else their tag, class and order.
function childrenByKey(parent) {
  const counts = new Map();
  return new Map([...parent.childNodes].map((child) => {
    const kind = `${child.nodeName} ${child.dataset?.key ?? child.className}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    return [`${counts.get(kind)} ${kind}`, child];
  }));
}

function patchChildren(parent, fresh) {
  const [present, wanted] = [childrenByKey(parent), childrenByKey(fresh)];
  for (const [key, child] of present) if (!wanted.has(key)) child.remove();
  const children = [...wanted].map(([key, child]) => (present.has(key) ? patchNode(present.get(key), child) : child));
  if (!children.length) return;

  // A node that moves loses the focus and the selection, so the others move around it.
  const inUse = [document.activeElement, getSelection().anchorNode];
  const used = children.findIndex((child) => inUse.some((node) => child.contains(node)));
  const pivot = used >= 0 ? used : Math.max(0, children.findIndex((child) => child.parentNode === parent));
  if (children[pivot].parentNode !== parent) parent.append(children[pivot]);
  for (let i = pivot - 1; i >= 0; i--) if (children[i].nextSibling !== children[i + 1]) children[i + 1].before(children[i]);
  for (let i = pivot + 1; i < children.length; i++) if (children[i].previousSibling !== children[i - 1]) children[i - 1].after(children[i]);
}

function patchNode(node, fresh) {
  if (node instanceof Text) return patchText(node, fresh.data);
  for (const { name } of [...node.attributes]) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) === value) continue;
    if (name === "style") node.style.cssText = value; // The policy forbids setting the attribute.
    else node.setAttribute(name, value);
  }
  for (const name of HANDLERS) node[name] = fresh[name];
  const { value } = fresh;
  if (!("island" in node.dataset)) patchChildren(node, fresh);
  if (node.matches("input[value], select") && node !== document.activeElement && node.value !== value) node.value = value;
  return node;
}

// Only the part that differs is replaced, so a sentence stays selected while a time in it ticks.
function patchText(node, text) {
  const old = node.data, shorter = Math.min(old.length, text.length);
  if (old === text) return node;
  let start = 0, end = 0;
  while (start < shorter && old[start] === text[start]) start++;
  while (end < shorter - start && old.at(-1 - end) === text.at(-1 - end)) end++;
  node.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
  return node;
}
