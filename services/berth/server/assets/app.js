// The frame around every view, the warnings, and when the page is drawn.

const VIEWS = new Map([["", poolView], ["mine", myJobsView], ["search", searchView], ["sign-in", signInView]]);
const NAMED_VIEWS = new Map([["jobs", jobView], ["nodes", nodeView], ["queues", queueView]]);
// Answers that come together are drawn together.
const DRAW_DELAY = 40;
// Nothing moves under a pressed pointer, unless it stays down for this long.
const LONGEST_PRESS = 3 * SECOND;
const TYPING_PAUSE = 200;

let poolFeed = new Feed(), drawTimer = null, searchTimer = null, pressed = -Infinity;
const overview = () => poolFeed.value;

function search(text) {
  if (place.view === "search") setParameters({ q: text });
  else if (text.trim()) go(address("search", null, { q: text }));
}

function searchForm() {
  const oninput = (event) => {
    clearTimeout(searchTimer);
    searchTimer = setTimeout(search, TYPING_PAUSE, event.target.value);
  };
  const onsubmit = (event) => event.preventDefault();
  const value = place.view === "search" ? place.parameters.q ?? "" : "";
  return h("form", { role: "search", onsubmit },
    h("input", { type: "search", "aria-label": "Search jobs", placeholder: "Search jobs by id, name, user or queue", maxlength: 200, value, oninput }));
}

function topBar() {
  const entry = (view, text) => h("a", { href: address(view), "aria-current": place.view === view && "page", "data-key": view }, text);
  return h("header", { class: "top", "aria-label": "Berth" },
    h("span", { class: "logo" }, "Berth"),
    session.base && [h("nav", {}, entry("", "Pool"), session.canSignIn && entry("mine", "My jobs"), entry("search", "All jobs")), searchForm()],
    account());
}

function currentView() {
  if (!session.isKnown) return empty("Loading…");
  if (!session.base || session.refusal) return signInView();
  if (!overview()) return empty("Loading…");
  resource = shownResource();
  const view = (place.name == null ? VIEWS : NAMED_VIEWS).get(place.view);
  return view ? view(place.name) : empty(["There is no such view. ", h("a", { href: "#/" }, "Go to the pool")]);
}

function warnings() {
  const { failure, time } = session.isKnown ? poolFeed : sessionFeed, pool = overview();
  if (failure) {
    const age = pool ? `This page is out of date: it shows the pool as of ${CLOCK.format(time)}, and keeps trying.` : "This page keeps trying.";
    return [h("p", { class: "alarm" }, `${sentence(failure.message)} ${age}`)];
  }
  if (!pool) return [];
  return [
    pool.warnings.map((text) => h("p", { class: "alarm" }, withCode(sentence(text)))),
    pool.status.paused && h("p", {}, "The pool is paused: nothing is admitted or preempted."),
    pool.status.nodesSilent && h("p", {}, "Most nodes fell silent together. Nothing is placed on them or evicted until they are heard again."),
  ];
}

function draw() {
  clearTimeout(drawTimer);
  drawTimer = null;
  wantedFeeds.clear();
  if (!session.isKnown) sessionFeed.want("", learnSession, { backsOff: false });
  if (session.base) poolFeed.want("", () => ask("pool", {}, { patience: SHORT_PATIENCE }), { backsOff: false });
  const alerts = document.getElementById("alerts");
  patch(alerts, warnings());
  patch(document.getElementById("app"), topBar(),
    h("main", { tabindex: -1, class: poolFeed.failure && "stale", "data-key": visit.key }, currentView()));
  // What gets the focus must not scroll to where the warnings hide it.
  document.documentElement.style.scrollPaddingTop = `${alerts.offsetHeight}px`;
  document.title = plain([place.name, overview()?.pool, "Berth"].filter(Boolean).join(" · "));
  refreshFeeds();
}

function drawSoon() {
  drawTimer ??= setTimeout(() => {
    drawTimer = null;
    performance.now() - pressed < LONGEST_PRESS ? drawSoon() : draw();
  }, DRAW_DELAY);
}

function onTravel() {
  clearTimeout(searchTimer);
  arrive();
  // A drawing leaves the box alone while it has the focus.
  document.querySelector("[role=search]")?.reset();
}

function onKey(event) {
  if (event.target.closest("input, select, dialog") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/") {
    event.preventDefault();
    document.querySelector("[role=search] input")?.focus();
  } else if (event.key === "Escape" && place.name != null) {
    history.state.hasPrevious ? history.back() : go("#/");
  }
}

history.scrollRestoration = "manual";
addEventListener("popstate", onTravel);
addEventListener("keydown", onKey);
addEventListener("pointerdown", () => { pressed = performance.now(); });
for (const name of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(name, () => { pressed = -Infinity; });
// Signing in or out in one tab counts in the others.
addEventListener("storage", (event) => event.key === token.key && !session.refusal && forgetSession());
setInterval(refreshFeeds, REFRESH / 10);
arrive();
