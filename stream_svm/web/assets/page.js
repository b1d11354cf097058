// Keeps in touch with the daemon, and says at the top how things stand.

const REFRESH_MS = 1000;
const PATIENCE_MS = 5000;
// A request to a hung daemon holds one of its few threads, so it is seldom given up and repeated.
const GIVE_UP_MS = 30_000;
const LEVELS = ["failure", "warning", "notice"];
const KEPT_SECONDS = 180;
const ADVICE_TITLES = { broken_field: "A field is broken", one_class: "Labels of one class" };

// What the cards show, and when it came. `restarted` is the last start that this tab witnessed.
const shown = { model: null, status: null, points: [], at: null, restarted: null };

class Refusal extends Error {}
class TokenNeeded extends Error {}

async function fetchWithToken(path, options = {}) {
  const token = sessionStorage.getItem("token");
  // A header carries bytes, one to a character.
  const bytes = token && String.fromCharCode(...new TextEncoder().encode(token));
  const headers = token ? { Authorization: `Bearer ${bytes}` } : {};
  const signal = AbortSignal.timeout(GIVE_UP_MS);
  const response = await fetch(path, { ...options, headers, signal }).catch(() => {
    throw new Error("The daemon does not answer.");
  });
  if (response.status === 401) throw new TokenNeeded(token ? "That token is wrong." : "");
  return response;
}

async function ask(path, options) {
  const response = await fetchWithToken(path, options);
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  if (typeof body?.error === "string") throw new Refusal(body.error);
  throw new Error(`Something in front of the daemon, such as a proxy, answers in its place (HTTP ${response.status}).`);
}

function showState(level, title) {
  byId("status").className = level;
  write({ status: title });
  const name = shown.model?.name ?? "stream-svm";
  document.title = level === "healthy" ? name : `${title} · ${name}`;
}

function showFindings(findings) {
  const sorted = LEVELS.flatMap((level) => findings.filter((each) => each.level === level));
  fill(byId("findings"), sorted.map(({ level, title, text }) => {
    const item = prose("li", ` ${text[0].toUpperCase()}${text.slice(1)}`, level);
    item.prepend(element("strong", `${title}.`));
    return item;
  }));
  const [worst, ...others] = sorted.filter(({ level }) => level !== "notice");
  if (worst) showState(worst.level, worst.title + (others.length ? `, and ${others.length} more` : ""));
  else if (shown.model?.role === "standby") showState("notice", "Standby");
  else if (shown.model && isMeasured(shown.model)) showState("healthy", "Scoring and learning");
  else showState("notice", "Nothing is measured yet");
}

function findingsOf({ paused, advice }) {
  const pause = {
    level: "warning", title: "Learning is paused",
    text: "Examples are scored, and none is learned until `stream-svm model resume`.",
  };
  return [...(paused ? [pause] : []), ...advice.map(({ topic, text }) => (topic === "demo"
    ? { level: "notice", title: "This is a demo", text }
    : { level: "warning", title: ADVICE_TITLES[topic] ?? "Advice", text }))];
}

// Greys the cards. `findings` say why they cannot be renewed.
function showOld(findings) {
  byId("live").classList.add("old");
  showFindings(findings);
  if (!shown.at) return;
  const age = duration((Date.now() - shown.at) / 1000);
  showState("failure", `${findings[0].title}. These figures are ${age} old`);
}

function askForToken(complaint) {
  Object.assign(shown, { model: null, status: null, points: [], at: null });
  [byId("login").hidden, byId("live").hidden] = [false, true];
  fill(byId("findings"), []);
  write({ name: "", "login-error": complaint });
  showState("notice", "Token needed");
}

// The daemon forgets its curve when it stops, so what this tab has seen is kept before the new one.
function joinPoints({ points, started, now }) {
  const earlier = shown.points.filter(({ time }) => time > now - KEPT_SECONDS && time < started);
  return [...earlier, ...points.map((point, n) => ({ ...point, restart: !n && earlier.length > 0 }))];
}

function noteOfRestart({ started, now }) {
  const text = `The daemon started again ${duration(now - started)} ago, from its last commit.`;
  const isNews = started === shown.restarted && now - started < KEPT_SECONDS;
  return isNews ? [{ level: "notice", title: "Restarted", text }] : [];
}

function show(model, status) {
  if (shown.status && shown.status.started !== status.started) shown.restarted = status.started;
  Object.assign(shown, { model, status, points: joinPoints(status), at: Date.now() });
  [byId("login").hidden, byId("live").hidden] = [true, false];
  byId("live").classList.remove("old");
  write({ name: model.name === "stream-svm" ? "" : model.name });
  showFindings([...status.findings, ...findingsOf(model), ...noteOfRestart(status)]);
  showFigures(model, status, shown.points);
  suggestExample(model);
}

async function refresh() {
  const asked = Date.now();
  let failures = [];
  const lose = (text) => showOld([...failures, { level: "failure", title: "Lost touch", text }]);
  const watch = setInterval(() => {
    if (Date.now() - asked >= PATIENCE_MS) lose("The daemon does not answer.");
  }, REFRESH_MS);
  try {
    const status = await ask("status");
    byId("login").hidden = true;
    failures = status.findings.filter(({ level }) => level === "failure");
    show(await ask("model"), status);
  } catch (error) {
    if (error instanceof TokenNeeded) askForToken(error.message);
    else if (error instanceof Refusal) showOld([{ level: "failure", title: "Not ready", text: error.message }]);
    else lose(error.message);
  }
  clearInterval(watch);
  setTimeout(refresh, REFRESH_MS);
}

// A link cannot carry the token's header, so the page fetches what it points to.
async function followWithToken(event) {
  if (!sessionStorage.getItem("token")) return;
  event.preventDefault();
  const response = await fetchWithToken(event.target.href).catch(() => null);
  if (!response) return; // The next refresh says why.
  location.assign(URL.createObjectURL(new Blob([await response.text()], { type: "text/plain;charset=utf-8" })));
}

for (const link of document.querySelectorAll("footer a")) link.addEventListener("click", followWithToken);
byId("try").addEventListener("submit", (event) => {
  event.preventDefault();
  tryExample(shown.model);
});
byId("example").addEventListener("focus", ({ target }) => { target.dataset.taken = "yes"; });
byId("example").addEventListener("input", () => {
  clearAnswer();
  fitExample();
});
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim());
  byId("token").value = "";
  write({ "login-error": "" });
});
addEventListener("resize", () => {
  if (shown.model) showFigures(shown.model, shown.status, shown.points);
  fitExample();
});
refresh();
