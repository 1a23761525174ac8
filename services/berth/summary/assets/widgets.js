// Building blocks of the pages. Text only ever enters the document as text nodes.

function element(namespace, tag, attributes, children) {
  const node = document.createElementNS(namespace, tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(node.style, value);
    else if (name.startsWith("on")) node[name] = value;
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  return fill(node, children);
}

function fill(node, ...children) {
  const present = children.flat(Infinity).filter((child) => child != null && child !== false);
  node.replaceChildren(...present.map((child) => (child instanceof Node ? child : plain(child))));
  return node;
}

// Like `fill`, but the control with the same `data-key` gets the focus back, and a table its place.
function redraw(node, ...children) {
  const key = node.contains(document.activeElement) && document.activeElement.dataset.key;
  const scrolled = node.querySelector(".scroll")?.scrollLeft;
  fill(node, children);
  if (scrolled) node.querySelector(".scroll")?.scrollTo(scrolled, 0);
  if (key) focusKey(node, key, { preventScroll: true });
}

// A button that has become disabled passes the focus to the one beside it.
function focusKey(node, key, options) {
  const control = [...node.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);
  (control?.disabled ? control.parentNode.querySelector("button:enabled") : control)?.focus(options);
}

const h = (tag, attributes = {}, ...children) =>
  element("http://www.w3.org/1999/xhtml", tag, attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  element("http://www.w3.org/2000/svg", tag, attributes, children);

const color = (name) => `var(--${name})`;
const palette = (index) => `c${index % 8}`;
const empty = (text) => h("p", { class: "empty" }, text);
const remark = (...text) => h("p", { class: "muted small" }, text);
const link = (text, onclick) => h("button", { class: "link", title: plain(text), onclick }, text);
const wholeName = (...content) => h("span", { class: "whole-name" }, content);
// What is borrowed is striped, so that it is not told by its colour alone.
const paintOf = (name) => name !== "borrowed" ? color(name)
  : `repeating-linear-gradient(135deg, ${color(name)} 0 3px, ${color("card")} 3px 4.5px)`;
const swatch = (name, dashed) =>
  h("i", { class: dashed ? "swatch dashed" : "swatch", style: { color: color(name), background: paintOf(name) } });

// Lines differ in their dashes as well as their colours.
const DASHES = ["none", "8 3", "2 3", "10 3 2 3", "14 4", "2 6", "10 3 2 3 2 3", "5 7"];
const lineStyle = (index) => ({ color: palette(index), dashes: DASHES[index % DASHES.length] });
const keyOf = (each) => !each.dashes ? swatch(each.color, each.dashed)
  : svg("svg", { class: "line-key", width: 24, height: 6, "aria-hidden": "true" },
    svg("path", { d: "M0 3H24", style: { stroke: color(each.color), strokeWidth: 2, strokeDasharray: each.dashes } }));
const heading = (title) => h("h1", { tabindex: -1 }, h("span", { class: "brand" }, "Berth"), title);

const legend = (entries) =>
  h("div", { class: "legend" }, entries.map((each) => h("span", {}, keyOf(each), each.name)));

const tile = (label, value, ...details) =>
  h("div", { class: "tile" }, remark(label), h("strong", {}, value), details.filter(Boolean).map((line) => remark(line)));

function card({ title, about, wide, tools }, ...content) {
  const caption = h("div", {}, h("h2", {}, title), about && remark(about));
  const attributes = { class: wide ? "card wide" : "card", "aria-label": plain(title) };
  return h("section", attributes, h("div", { class: "bar" }, caption, tools), content);
}

function choice(label, values, chosen, onchoose) {
  const options = values.map((value) => h("option", { selected: value === chosen }, value));
  const onchange = (event) => onchoose(values[event.target.selectedIndex]);
  return h("select", { "aria-label": label, "data-key": label, onchange }, options);
}

const searchBox = (label, onsearch) =>
  h("input", {
    type: "search", placeholder: label, "aria-label": label,
    oninput: (event) => onsearch(event.target.value),
  });

// A bar of stacked `parts`, each [value, color], with an optional mark.
function meter(parts, full, mark) {
  const share = (value) => `${full > 0 ? (100 * value) / full : 0}%`;
  const fills = parts.map(([value, name]) =>
    h("i", { style: { width: share(value), background: paintOf(name) } }));
  return h("div", { class: "meter" }, fills, mark != null && h("b", { style: { left: share(mark) } }));
}

// Each entry has a `name`, a `value`, its `text` and a `color`.
function bars(entries) {
  const full = Math.max(...entries.map((entry) => entry.value));
  return h("div", { class: "bars" }, entries.map((entry) => [
    h("span", {}, entry.name),
    meter([[entry.value, entry.color]], full),
    h("span", { class: "number" }, entry.text),
  ]));
}

// A column has a `name` and a `value` of a row. It may have `show` for the value, `text` to align
// left, and `pinned` to stay in view while the table scrolls.
function table(columns, rows, headingOf = (column) => h("th", aligned(column), column.name)) {
  const cell = (column, row) => {
    const value = column.value(row);
    return h("td", aligned(column), column.show ? column.show(value, row) : value ?? "–");
  };
  return h("div", { class: "scroll" }, h("table", {},
    h("thead", {}, h("tr", {}, columns.map(headingOf))),
    h("tbody", {}, rows.map((row) => h("tr", {}, columns.map((column) => cell(column, row))))),
  ));
}

const nameColumn = (name, value) => ({ name, value, text: true, show: (text) => wholeName(text ?? "–") });

const aligned = (column) => ({ class: column.pinned ? "pinned" : column.text ? null : "number" });

function pager(offset, size, total, onturn) {
  if (total <= size && !offset) return null;
  const last = Math.min(total, offset + size);
  return h("div", { class: "bar small" },
    remark(`${number(Math.min(offset + 1, last))} to ${number(last)} of ${number(total)}`),
    h("button", { "data-key": "previous", disabled: !offset, onclick: () => onturn(Math.max(0, offset - size)) }, "Previous"),
    h("button", { "data-key": "next", disabled: last >= total, onclick: () => onturn(offset + size) }, "Next"),
  );
}

// A card whose table sorts by a click, and has search and pages once it is long.
function tableCard(options, columns, rows, size = 12) {
  const body = h("div", { style: { display: "contents" } });
  let query = "", offset = 0, sorted = null, direction = 1;

  const sortable = (column) => {
    const order = column === sorted && (direction > 0 ? "ascending" : "descending");
    const onclick = () => {
      direction = column === sorted ? -direction : column.text ? 1 : -1;
      [sorted, offset] = [column, 0];
      draw();
    };
    return h("th", { ...aligned(column), "aria-sort": order },
      column.name && h("button", { "data-key": `sort ${column.name}`, onclick }, column.name));
  };
  const matches = (row) =>
    columns.some((column) => column.text && `${column.value(row) ?? ""}`.toLowerCase().includes(query));
  const inOrder = (first, second) => {
    const [a, b] = [sorted.value(first), sorted.value(second)];
    if (a == null || b == null) return (a == null) - (b == null);
    return direction * (typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : a - b);
  };
  function draw() {
    const found = rows.filter(matches);
    if (sorted) found.sort(inOrder);
    redraw(body,
      found.length ? table(columns, found.slice(offset, offset + size), sortable) : empty("Nothing to show."),
      pager(offset, size, found.length, (next) => { offset = next; draw(); }),
    );
  }

  draw();
  const search = (text) => { [query, offset] = [text.toLowerCase(), 0]; draw(); };
  return card({ ...options, tools: rows.length > size && searchBox("Search", search) }, body);
}
