// What the views share.

const TONES = {
  queued: "waiting", waiting: "waiting", admitted: "own", running: "own", accepted: "own",
  evicted: "bad", evicting: "bad", rejected: "bad", failed: "bad", lost: "bad", faulty: "bad",
  requeued: "borrowed", cordoned: "borrowed", pressure: "borrowed", stopped: "borrowed",
  succeeded: "good", ready: "good",
};

const pill = (text) => h("span", { class: `pill tone-${own(TONES, text) ?? "muted"}` }, text);
const muted = (...text) => h("span", { class: "muted" }, text);
const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}${/[.!?]$/.test(text) ? "" : "."}`;
// The server's sentences put commands between backticks.
const withCode = (text) => text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? h("code", {}, part) : part));
const joined = (parts, separator = " · ") => parts.filter(Boolean).flatMap((part, i) => (i ? [separator, part] : [part]));

// A name wraps and is never cut short, since two may differ anywhere.
const linkTo = (view) => (name) => h("a", { class: "name", href: address(view, name), "data-key": name }, name);
const [jobLink, nodeLink, queueLink] = ["jobs", "nodes", "queues"].map(linkTo);

function firstFew(names, most, show) {
  const more = names.length - most;
  return [joined(names.slice(0, most).map(show), ", "), more > 0 && muted(` and ${number(more)} more`)];
}

const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DATE = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "short" });
const span = (ms) => duration(Math.round(ms / SECOND) * SECOND);
const ago = (time) => span(overview().now - time);
// A user may name a time that no `Date` can hold.
const when = (time) => (time > 8.64e15 ? "the far future" : (Math.abs(overview().now - time) < DAY / 2 ? CLOCK : DATE).format(time));

const withUnit = (value, resource) => `${amount(value, resource)}${unitOf(resource) > 1 ? " GiB" : ""}`;
const resourceList = (amounts) =>
  Object.entries(amounts).map(([name, value]) => `${withUnit(value, name)} ${shortName(name)}`).join(", ");
const taskStates = (counts) =>
  ["running", "waiting", "succeeded", "failed", "cancelled"].filter((name) => counts[name]).map((name) => `${number(counts[name])} ${name}`).join(", ");

function commonest(reasons) {
  const [first] = Object.entries(reasons).sort((a, b) => b[1] - a[1]);
  return first ? `${words(first[0]).toLowerCase()}: ${number(first[1])}` : "";
}

// The content for a feed's value, or why there is none.
function loaded(source, content) {
  // The warning at the top speaks for all when the whole server fails.
  const problem = source.failure && !poolFeed.failure && h("p", { class: "problem", role: "status" }, withCode(sentence(source.failure.message)));
  return [problem, source.value != null ? content(source.value) : !problem && empty("Loading…")];
}

const notFound = (failure) => h("div", { class: "answer" }, h("p", {}, withCode(sentence(failure.message))));

const PHONE = matchMedia("(max-width: 720px)");

const titleBar = (kind, name, { state, about, tools } = {}) =>
  h("div", { class: "title" },
    h("div", {}, kind && h("p", { class: "kind" }, kind), h("h1", {}, name, state && [" ", pill(state)]), about && h("p", { class: "muted" }, about)),
    tools);

const panel = (options, ...content) => {
  const node = card(options, content);
  node.dataset.key = options.title;
  return node;
};

const columnsOf = (...panels) => h("div", { class: "cards" }, panels);

// Each value is a list of lines. A name with no line is left out.
function facts(entries) {
  const present = Object.entries(entries).map(([name, lines]) => [name, lines?.filter(Boolean) ?? []]).filter(([, lines]) => lines.length);
  return h("dl", {}, present.map(([name, lines]) => [
    h("dt", { "data-key": name }, name), h("dd", { "data-key": name }, lines.map((line) => h("p", {}, line))),
  ]));
}

const tabs = (label, names, chosen, onchoose) =>
  h("div", { class: "tabs", role: "group", "aria-label": label },
    names.map((name) => h("button", { "aria-pressed": `${name === chosen}`, onclick: () => onchoose(name) }, name)));

// Tabs whose choice is in the address. It gives the chosen option, and the tabs.
function tabsFor(parameter, label, options, initial = Object.keys(options)[0]) {
  const names = Object.keys(options), chosen = names.find((name) => name.toLowerCase() === place.parameters[parameter]) ?? initial;
  return [options[chosen], tabs(label, names, chosen, (name) => setParameters({ [parameter]: name.toLowerCase() }))];
}

// Quota sits at the same place in every row, unless borrowing needs more room.
const quotaMeter = (used, quota, borrowed) =>
  meter([[used - borrowed, "own"], [borrowed, "borrowed"]], Math.max(used, quota * 1.5), quota);

const quotaLegend = () => [swatch("own"), "own quota\u2003", swatch("borrowed"), "borrowed"];

// A column has a `name` and a `cell` for a row. It may have a `class`, and a value to sort `by`.
function rowTable(columns, rows, keyOf, heading = (column) => h("th", { class: column.class }, column.name)) {
  const shown = columns.filter(Boolean);
  const keyed = (node, key) => { node.dataset.key = key; return node; };
  return h("div", { class: "scroll" }, h("table", {},
    h("thead", {}, h("tr", {}, shown.map((column) => keyed(heading(column), column.name)))),
    h("tbody", {}, rows.map((row) => h("tr", { "data-key": keyOf(row) },
      shown.map((column) => h("td", { class: column.class, "data-key": column.name }, column.cell(row))))))));
}

const COLLATOR = new Intl.Collator("en", { numeric: true });

function sortableTable(name, columns, rows, keyOf) {
  const order = kept(`order ${name}`, () => ({ name: null, sign: 1 }));
  const heading = (column) => {
    const isSorted = column.name === order.name;
    const onclick = () => {
      Object.assign(order, { name: column.name, sign: isSorted ? -order.sign : 1 });
      draw();
    };
    const attributes = { class: column.class, "aria-sort": isSorted && (order.sign > 0 ? "ascending" : "descending") };
    return h("th", attributes, column.by ? h("button", { onclick }, column.name) : column.name);
  };
  const by = columns.find((column) => column && column.name === order.name)?.by;
  const compare = (a, b) => order.sign * (typeof a === "string" ? COLLATOR.compare(a, b) : a - b);
  return rowTable(columns, by ? [...rows].sort((a, b) => compare(by(a), by(b))) : rows, keyOf, heading);
}

// A button that is `disabled` would drop the keyboard's focus.
function pages({ skipped, count, total, previous, next }) {
  const button = (text, turn) => h("button", { "aria-disabled": `${!turn}`, onclick: turn ? () => { turn(); draw(); } : null }, text);
  const range = count ? `${number(skipped + 1)} to ${number(skipped + count)}${total == null ? "" : ` of ${number(total)}`}` : "";
  return Boolean(previous || next) && h("div", { class: "bar small pages" }, remark(range), button("Previous", previous), button("Next", next));
}

const filterBox = (label, value, onfilter) =>
  h("input", { type: "search", placeholder: label, "aria-label": label, value, maxlength: 200, oninput: (event) => onfilter(event.target.value) });

// A panel for one of the lists that have offsets. With a `filter`, it has a box of that name.
function pagedPanel({ path, size, parameters, filter, content, ...options }) {
  const state = kept(`paging ${path}`, () => ({ offset: 0, search: "" }));
  const source = watch(path, { ...parameters, search: state.search.trim(), offset: state.offset || null, limit: size });
  if (source.isCurrent && state.offset && !source.value.items.length) {
    state.offset = 0;
    drawSoon();
  }
  const tools = filter && filterBox(filter, state.search, (search) => { Object.assign(state, { search, offset: 0 }); drawSoon(); });
  return panel({ ...options, tools }, loaded(source, ({ items, total }) => [
    state.search && !total ? empty("Nothing matches.") : content(items),
    pages({
      skipped: state.offset, count: items.length, total,
      previous: state.offset > 0 && (() => { state.offset = Math.max(0, state.offset - size); }),
      next: state.offset + size < total && (() => { state.offset += size; }),
    }),
  ]));
}

// Whether the user agrees. Closing gives the focus back to where it was.
function confirmed({ title, text, yes, no }) {
  const dialog = h("dialog", { "aria-label": plain(title) }, h("h2", {}, title), h("p", {}, text),
    h("div", { class: "actions" },
      h("button", { autofocus: "", onclick: () => dialog.close() }, no),
      h("button", { class: "danger solid", onclick: () => dialog.close("yes") }, yes)));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => { dialog.remove(); resolve(dialog.returnValue === "yes"); };
  });
}
