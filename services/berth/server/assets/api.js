// Requests to the server, and who makes them.

const PATIENCE = 15 * SECOND;
// For the requests whose failure puts a warning on the page.
const SHORT_PATIENCE = 4 * SECOND;

// Pools behind one proxy share an origin. A browser may also refuse to store anything.
function stored(name) {
  const key = `berth ${name} ${location.pathname}`;
  let fallback = null;
  return {
    key,
    get() {
      try { return localStorage.getItem(key); } catch { return fallback; }
    },
    set(value) {
      fallback = value;
      try { value == null ? localStorage.removeItem(key) : localStorage.setItem(key, value); } catch { /* Kept until a reload. */ }
    },
  };
}

const token = stored("token");
// `base` is where the pool can be read, if anywhere. `refusal` is why the last token was dropped.
const session = { isKnown: false, caller: null, base: null, canSignIn: false, refusal: null };

// `status` is 0 if no answer came.
class Failure extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const workloadPath = (id, more = "") => `workloads/${encodeURIComponent(id)}${more}`;

// A list repeats its parameter, and what is empty is left out.
const queryString = (parameters) =>
  `${new URLSearchParams(Object.entries(parameters).flatMap(([name, values]) =>
    [values].flat().filter((value) => value != null && value !== "").map((value) => [name, value])))}`;

async function request(path, parameters, { base = session.base, method = "GET", signal }) {
  const bearer = base === "v1" && token.get(), query = queryString(parameters);
  const headers = bearer ? { Authorization: `Bearer ${bearer}` } : {};
  const response = await fetch(`api/${base}/${path}${query && `?${query}`}`, { method, headers, signal });
  if (response.ok) return response;
  // A proxy's errors are not JSON.
  const problem = await response.json().catch(() => null);
  throw new Failure(response.status, problem?.error ?? `the server answered with the status ${response.status}`);
}

function asFailure(error) {
  if (error instanceof Failure) return error;
  if (error instanceof SyntaxError) return new Failure(0, "something other than the server answers");
  return new Failure(0, error instanceof TypeError ? "the server cannot be reached" : "the server does not answer");
}

async function ask(path, parameters = {}, { patience = PATIENCE, ...options } = {}) {
  try {
    return await (await request(path, parameters, { ...options, signal: AbortSignal.timeout(patience) })).json();
  } catch (error) {
    throw asFailure(error);
  }
}

// The answer, or the failure if it is a refusal with one of these statuses.
const unless = (statuses, answer) =>
  answer.catch((failure) => { if (statuses.includes(failure.status)) return failure; throw failure; });

// A proxy or a token names the caller. Failing that there may be a public view.
async function identify() {
  const patience = SHORT_PATIENCE;
  const me = await unless([401, 404], ask("me", {}, { base: "v1", patience }));
  if (!(me instanceof Failure)) return { isKnown: true, caller: me, base: "v1", canSignIn: true, refusal: null };
  const pool = await unless([401, 404], ask("pool", {}, { base: "public", patience }));
  const canSignIn = me.status === 401, refusal = canSignIn && token.get() ? me.message : null;
  return { isKnown: true, caller: null, base: pool instanceof Failure ? null : "public", canSignIn, refusal };
}

const mayActFor = (owner) => session.caller != null && (session.caller.admin || session.caller.user === owner);
