// Signing in and out.

const sessionFeed = new Feed();

// Nothing that was read for one user is kept for the next.
function forgetSession() {
  Object.assign(session, { isKnown: false, caller: null, base: null });
  sessionFeed.expire();
  poolFeed = new Feed();
  for (const each of visits.values()) each.memory.clear();
  draw();
}

async function learnSession(turn) {
  const learned = await identify();
  if (!turn.isWanted()) return;
  Object.assign(session, learned);
  if (learned.refusal) token.set(null);
  if (learned.caller && place.view === "sign-in") history.state.hasPrevious ? history.back() : location.replace("#/");
}

function signIn(event) {
  event.preventDefault();
  const text = event.target.querySelector("input").value.trim();
  if (/^[!-~]{1,1000}$/.test(text)) {
    token.set(text);
    forgetSession();
  } else {
    session.refusal = "that is not a token: paste it whole, and nothing else";
    draw();
  }
}

function signOut() {
  token.set(null);
  forgetSession();
}

const signInLink = () => h("a", { href: address("sign-in") }, "Sign in");

function signInView() {
  if (session.caller) return empty(`You are signed in as ${session.caller.user}.`);
  if (!session.canSignIn) return empty("Nobody can sign in here. The page of berth server or berth up allows it.");
  const browse = () => { session.refusal = null; go("#/"); };
  return h("form", { class: "card sign-in", onsubmit: signIn },
    h("h1", {}, "Sign in"),
    session.refusal && h("p", { class: "problem", role: "alert" }, sentence(session.refusal)),
    h("label", {}, "Token", h("input", { type: "password", autocomplete: "off", required: "" })),
    h("button", { class: "solid" }, "Sign in"),
    remark("An admin makes one with ", h("code", {}, "berth token create USER"), ". It stays in this browser until you sign out."),
    session.base && h("button", { type: "button", class: "link", onclick: browse }, "Look without signing in"));
}

function account() {
  if (!session.caller) return h("div", { class: "account" }, session.base && muted("Read-only"), session.base && session.canSignIn && signInLink());
  return h("div", { class: "account" },
    h("span", { class: "name" }, session.caller.user, session.caller.admin && [" ", pill("admin")]),
    token.get() && h("button", { class: "link", onclick: signOut }, "Sign out"));
}
