// What one pod has written, followed while it runs.

const TAIL_BYTES = 256 * 1024;
const MOST_CHARACTERS = 200_000;
const MOST_LINES = 5000;
const LONGEST_LINE = 8 * 1024;
// The server sends an empty line every 10 s.
const STREAM_PATIENCE = 25 * SECOND;
const RECONNECT = 3 * SECOND;

const ESCAPES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))/g;

// As a terminal leaves it: without colours, and a progress bar in its last state.
const printed = (line) =>
  (line.replace(ESCAPES, "").split("\r").findLast(Boolean) ?? "").split("\t").map(plain).join("\t");

// The last lines of a stream of bytes. Each is a text node, so that a selection outlasts new ones.
class Screen {
  node = h("pre", { class: "output", tabindex: 0, role: "region", "aria-label": "Output text" });
  hasDropped = false;
  #decoder = new TextDecoder();
  #unfinished = "";
  #size = 0;

  constructor() {
    this.node.append("");
  }

  mounted() {
    queueMicrotask(() => { this.node.scrollTop = this.node.scrollHeight; });
    return this.node;
  }

  write(bytes) {
    const { node } = this, isAtEnd = node.scrollHeight - node.scrollTop - node.clientHeight < 24;
    const lines = (this.#unfinished + this.#decoder.decode(bytes, { stream: true })).split("\n");
    this.#unfinished = lines.pop().replace(/^[^]*\r(?=[^\r])/, "");
    if (this.#unfinished.length > LONGEST_LINE) {
      lines.push(this.#unfinished);
      this.#unfinished = "";
    }
    this.hasDropped ||= lines.length > MOST_LINES;
    const texts = lines.slice(-MOST_LINES).map((line) => `${printed(line)}\n`);
    node.lastChild.before(...texts);
    patchText(node.lastChild, printed(this.#unfinished));
    this.#size += sum(texts.map((text) => text.length));
    let excess = node.childNodes.length - 1 - MOST_LINES;
    while (excess-- > 0 || this.#size > MOST_CHARACTERS) {
      this.#size -= node.firstChild.length;
      node.firstChild.remove();
      this.hasDropped = true;
    }
    if (isAtEnd) node.scrollTop = node.scrollHeight;
  }
}

// The values of a stream of JSON Lines, as many at a time as have come.
async function* jsonLines(response, onactivity) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done;) {
    onactivity();
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    yield lines.filter(Boolean).map((line) => JSON.parse(line));
  }
}

// It is a feed whose one answer lasts as long as the pod runs. After a break, it begins anew.
async function followOutput(id, pod, state, turn) {
  const stop = new AbortController();
  let heard = Date.now(), isFirst = true;
  const watchdog = setInterval(() => {
    if (!turn.isWanted() || document.hidden || Date.now() - heard > STREAM_PATIENCE) stop.abort();
  }, REFRESH / 4);
  try {
    const response = await request(workloadPath(id, "/output"), { ...pod, follow: true, tail: TAIL_BYTES }, { signal: stop.signal });
    Object.assign(state, { note: null, isFollowing: true });
    drawSoon();
    for await (const pieces of jsonLines(response, () => { heard = Date.now(); })) {
      if (!turn.isWanted()) break;
      const data = pieces.filter((piece) => piece.data).map((piece) => atob(piece.data)).join("");
      if (pieces.length) state.note = pieces.at(-1).note;
      if (data && isFirst) {
        [state.screen, state.screens, isFirst] = [new Screen(), state.screens + 1, false];
        draw();
      }
      if (data) state.screen.write(Uint8Array.from(data, (char) => char.charCodeAt(0)));
      drawSoon();
      // However fast a job writes, the page stays usable.
      await new Promise((resolve) => { setTimeout(resolve, 50); });
    }
    turn.rest = Infinity;
    return true;
  } catch (error) {
    if (document.hidden) return false;
    throw asFailure(error);
  } finally {
    clearInterval(watchdog);
    stop.abort();
    state.isFollowing = false;
  }
}

function outputPanel(record) {
  const options = { title: "Output", wide: true };
  if (!mayActFor(record.user)) {
    const who = record.user ? `${record.user} and admins` : "admins";
    return panel(options, h("p", { class: "muted" }, `Only ${who} can see it.`, !session.caller && session.canSignIn && [" ", signInLink()]));
  }
  const attempts = record.attempts.map((each) => each.attempt), chosen = kept("pod", () => ({ attempt: null, rank: 0 }));
  const attempt = record.attempts.find((each) => each.attempt === chosen.attempt) ?? record.attempts.at(-1);
  const pods = sum(Object.values(attempt.nodes ?? {})), pod = { attempt: attempt.attempt, rank: Math.max(0, Math.min(chosen.rank, pods - 1)) };
  const question = `${attempt.admissionSeq} ${pod.rank}`, shown = kept("output", () => ({}));
  if (shown.question !== question) Object.assign(shown, { question, state: { screen: null, screens: 0 } });
  const { state } = shown;
  const source = feed("output").want(question, (turn) => followOutput(record.id, pod, state, turn), { every: RECONNECT, backsOff: false });

  const choose = (change) => { Object.assign(chosen, change); draw(); };
  const tools = [
    attempts.length > 1 && h("label", { class: "picker" }, muted("Attempt"), choice("Attempt", attempts, pod.attempt, (value) => choose({ attempt: value }))),
    pods > 1 && h("label", { class: "picker" }, muted("Rank"), h("input", {
      type: "number", min: 0, max: pods - 1, value: pod.rank, onchange: (event) => choose({ rank: Math.trunc(event.target.valueAsNumber) || 0 }),
    })),
  ];
  const about = joined([
    state.isFollowing && attempt.releasedTime == null && "Following",
    state.screen && [state.screen.hasDropped && "Only the end is shown here. ", withCode("`berth logs` gives all of it")],
  ]);
  const problem = state.isFollowing ? state.note : source.failure?.message ?? state.note;
  return panel({ ...options, about: about.length > 0 && about, tools },
    problem && h("p", { class: "muted", role: "status" }, withCode(problem)),
    state.screen ? island(`${question} ${state.screens}`, () => state.screen.mounted())
      : !problem && h("p", { class: "muted" }, source.isCurrent && source.value ? "It wrote nothing." : "Nothing has come yet."));
}
