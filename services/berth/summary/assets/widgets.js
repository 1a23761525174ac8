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

const h = (tag, attributes = {}, ...children) =>
  element("http://www.w3.org/1999/xhtml", tag, attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  element("http://www.w3.org/2000/svg", tag, attributes, children);

const color = (name) => `var(--${name})`;
const palette = (index) => `c${index % 8}`;
const empty = (text) => h("p", { class: "empty" }, text);
const remark = (...text) => h("p", { class: "muted small" }, text);
const link = (text, onclick) => h("button", { class: "link", title: plain(text), onclick }, text);
const swatch = (name, dashed) =>
  h("i", { class: dashed ? "swatch dashed" : "swatch", style: { color: color(name), background: color(name) } });
const heading = (title) => h("h1", {}, h("span", { class: "brand" }, "Berth"), title);

const legend = (entries) =>
  h("div", { class: "legend" }, entries.map((each) => h("span", {}, swatch(each.color, each.dashed), each.name)));

const tile = (label, value, detail) =>
  h("div", { class: "tile" }, remark(label), h("strong", {}, value), remark(detail));

function card({ title, about, wide, tools }, ...content) {
  const caption = h("div", {}, h("h2", {}, title), about && remark(about));
  const attributes = { class: wide ? "card wide" : "card", "aria-label": plain(title) };
  return h("section", attributes, h("div", { class: "bar" }, caption, tools), content);
}

function choice(label, values, chosen, onchoose) {
  const options = values.map((value) => h("option", { selected: value === chosen }, value));
  const onchange = (event) => onchoose(values[event.target.selectedIndex]);
  return h("select", { "aria-label": label, onchange }, options);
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
    h("i", { style: { width: share(value), background: color(name) } }));
  return h("div", { class: "meter" }, fills, mark != null && h("b", { style: { left: share(mark) } }));
}

// Each entry has a `name`, a `value`, its `text` and a `color`.
function bars(entries) {
  const full = Math.max(...entries.map((entry) => entry.value));
  return h("div", { class: "bars" }, entries.map((entry) => [
    h("span", { title: plain(entry.name) }, entry.name),
    meter([[entry.value, entry.color]], full),
    h("span", { class: "number" }, entry.text),
  ]));
}

// A column has a `name`, a `value` of a row, and maybe `show` for the value and `text` to align left.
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

const aligned = (column) => ({ class: column.text ? null : "number" });

function pager(offset, size, total, onturn) {
  if (total <= size && !offset) return null;
  const last = Math.min(total, offset + size);
  return h("div", { class: "bar small" },
    remark(`${number(Math.min(offset + 1, last))} to ${number(last)} of ${number(total)}`),
    h("button", { disabled: !offset, onclick: () => onturn(Math.max(0, offset - size)) }, "Previous"),
    h("button", { disabled: last >= total, onclick: () => onturn(offset + size) }, "Next"),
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
    return h("th", { ...aligned(column), "aria-sort": order }, h("button", { onclick }, column.name));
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
    fill(body,
      found.length ? table(columns, found.slice(offset, offset + size), sortable) : empty("Nothing to show."),
      pager(offset, size, found.length, (next) => { offset = next; draw(); }),
    );
  }

  draw();
  const search = (text) => { [query, offset] = [text.toLowerCase(), 0]; draw(); };
  return card({ ...options, tools: rows.length > size && searchBox("Search", search) }, body);
}
