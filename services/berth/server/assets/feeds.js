// What the page knows. A view names the data that it needs while it is drawn, and that data is
// then asked for again and again, until a drawing no longer names it or the tab is hidden.

const REFRESH = SECOND;
// A slow answer is asked for less often, to spare a server that is busy.
const REST_FACTOR = 4;
const LONGEST_REST = 5 * SECOND;

class Feed {
  // The last answer and when it came. It stays while the next is on its way, or fails.
  value = null;
  time = null;
  failure = null;
  // Whether the answer is to the present question.
  isCurrent = false;
  #question = null;
  #asking = null;
  #due = 0;

  // `load` may call `rest` to put off its next turn.
  want(question, load, { every = REFRESH, backsOff = true } = {}) {
    Object.assign(this, { load, every, backsOff });
    if (question !== this.#question) {
      [this.#question, this.isCurrent, this.failure] = [question, false, null];
      this.expire();
    }
    wantedFeeds.add(this);
    return this;
  }

  expire() {
    [this.#asking, this.#due] = [null, 0];
  }

  async refreshIfDue() {
    const began = performance.now();
    if (this.#asking || began < this.#due) return;
    const turn = (this.#asking = { rest: 0, isWanted: () => this.#asking === turn && wantedFeeds.has(this) });
    const [value, failure] = await this.load(turn).then((answer) => [answer, null], (error) => [this.value, error]);
    if (this.#asking !== turn) return;
    this.#asking = null;
    if (!wantedFeeds.has(this)) return;
    const rest = this.backsOff && !failure ? Math.min(REST_FACTOR * (performance.now() - began), LONGEST_REST) : 0;
    this.#due = began + Math.max(failure ? Math.min(this.every, LONGEST_REST) : this.every, rest, turn.rest);
    Object.assign(this, { value, failure }, !failure && { time: Date.now(), isCurrent: true });
    if (failure?.status === 401) forgetSession();
    drawSoon();
  }
}

const wantedFeeds = new Set();

function refreshFeeds() {
  if (!document.hidden) for (const each of wantedFeeds) each.refreshIfDue();
}

// A feed of the present view.
const feed = (name) => kept(`feed ${name}`, () => new Feed());

const watch = (path, parameters = {}, options = {}) =>
  feed(path).want(queryString(parameters), () => ask(path, parameters), options);

// For a thing that may not exist: its value is then the failure.
const watchOne = (path, options = {}) => feed(path).want("", () => unless([404], ask(path)), options);
const found = ({ value }) => (value instanceof Failure ? null : value);
