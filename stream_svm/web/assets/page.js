
// Names and errors come from users' data, so they only ever go into textContent.

const REFRESH_MS = 1000;
const BARS = 10;
const FIELDS = 30;
const RATE_POINTS = 5;

const byId = (id) => document.getElementById(id);
const count = (n) => Math.round(n).toLocaleString("en");
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const decimal = (n) => (Math.abs(n) < 1e4 ? n.toFixed(3) : n.toExponential(1)).replace(/^-/, "−");
const measured = (n, format) => (n === null ? "n/a" : format(n));
const isMulticlass = ({ options, classes }) => options.multiclass || classes.length > 2;

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function write(texts) {
  for (const [id, text] of Object.entries(texts)) byId(id).textContent = text;
}

function tell(id, text, trouble = false) {
  Object.assign(byId(id), { textContent: text, className: trouble ? "trouble" : "" });
}

async function ask(path, options = {}) {
  const token = sessionStorage.getItem("token");
  // A header carries bytes, one to a character.
  const bytes = token && String.fromCharCode(...new TextEncoder().encode(token));
  const headers = token ? { Authorization: `Bearer ${bytes}` } : {};
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("the daemon does not answer");
  });
  byId("login").hidden = response.status !== 401;
  if (response.status === 401) {
    byId("live").hidden = true;
    throw new Error(token ? "wrong token" : "token needed");
  }
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

function drawBars(list, pairs) {
  const largest = Math.max(...pairs.map(([, value]) => Math.abs(value))) || 1;
  list.replaceChildren(...pairs.map(([name, value]) => {
    const bar = element("i", "", value < 0 ? "negative" : "positive");
    bar.style.width = percent(Math.abs(value) / largest);
    const row = element("li");
    row.title = name;
    row.append(element("bdi", name), bar, element("span", decimal(value)));
    return row;
  }));
}

function showZones({ examples, zero_one_loss, inside_margin, beyond_margin }) {
  const zones = { wrong: zero_one_loss, inside: inside_margin, beyond: beyond_margin };
  for (const [zone, n] of Object.entries(zones)) {
    const share = percent(n / (examples || 1));
    byId(zone).textContent = share;
    byId("zones").querySelector(`.${zone}`).style.width = share;
  }
}

function rate(points) {
  const [first, last] = [points.slice(-RATE_POINTS)[0], points.at(-1)];
  return first === last ? 0 : Math.max(0, last.step - first.step) / (last.time - first.time);
}

function showFigures(model, points) {
  const { totals } = model;
  const overall = (sum, format) => `${format(sum / (totals.examples || 1))} overall`;
  write({
    name: model.name === "stream-svm" ? "" : model.name,
    step: count(model.step),
    rate: `${count(rate(points))} a second`,
    hinge: decimal(model.recent_hinge_loss),
    "hinge-all": overall(totals.hinge_loss, decimal),
    "zero-one": percent(model.recent_zero_one_loss),
    "zero-one-all": overall(totals.zero_one_loss, percent),
    majority: percent(model.recent_majority_error),
    "majority-all": overall(totals.majority_errors, percent),
    features: count(model.features),
    norm: decimal(model.weight_norm),
    bias: decimal(model.bias),
    drift: count(totals.drift_events),
  });
}

function showRanking(model) {
  const { ranking, flags } = model;
  byId("ranking").hidden = isMulticlass(model);
  byId("flags").hidden = byId("flag-key").hidden = !flags;
  for (const [name, figures] of Object.entries(ranking)) {
    write({
      [`auc-${name}`]: measured(figures.auc, decimal),
      [`average-precision-${name}`]: measured(figures.average_precision, decimal),
      [`log-loss-${name}`]: measured(figures.log_loss, decimal),
      [`positives-${name}`]: count(figures.positives),
    });
  }
  if (flags) {
    write({
      flagged: count(flags.flagged),
      "flag-precision": measured(flags.precision, percent),
      "flag-recall": measured(flags.recall, percent),
      "flag-threshold": measured(flags.threshold, decimal),
    });
  }
  drawPrecisionRecall(byId("precision-recall"), model.precision_recall, flags);
}

// The field and the value that give a feature this name.
function fieldOf(name, textFields) {
  const isText = (field) => textFields.some((text) => `${field}.`.startsWith(`${text}.`));
  const [, textField, words] = name.match(/^([^:]*):(.*)$/s) ?? [];
  if (words && isText(textField)) {
    return [textField, words.replace(/^#(\d\d?)$/, (_, digits) => "1".repeat(digits))];
  }
  const [field, ...category] = name.split("=");
  return [field, category.length ? category.join("=") : 1];
}

// Starts the box with the model's own fields, until the reader takes it over.
function suggestExample({ strongest, classes, options, fields, features_field: path }) {
  const box = byId("example");
  if (box.dataset.taken) return;
  const suffixes = isMulticlass({ options, classes }) ? classes.map((name) => ` → ${name}`) : [];
  // The daemon derives what lies under these, so a message does not hold it.
  const sources = [...options.entity, ...options.datetime, options.time_field].filter(Boolean);
  const isSent = (name) => !sources.some((field) => `${name}.`.startsWith(`${field}.`));
  const pairs = strongest.filter(([name]) => !name.includes(" × ")).map(([name]) => {
    const suffix = suffixes.find((each) => name.endsWith(each)) ?? "";
    return fieldOf(name.slice(0, name.length - suffix.length), options.text);
  });
  const [strong, any] = [pairs, fields.map(({ field }) => [field, 1])]
    .map((each) => each.filter(([field]) => isSent(field)).slice(0, 3));
  const sent = [...options.entity.map((field) => [field, "1"]), ...(strong.length ? strong : any)];
  const message = path.split(".").filter(Boolean)
    .reduceRight((inner, key) => ({ [key]: inner }), Object.fromEntries(sent));
  box.value = JSON.stringify(message, null, 2);
}

function showAdvice({ advice }) {
  const texts = advice.map(({ text }) => text[0].toUpperCase() + text.slice(1));
  const list = byId("advice").querySelector("ul");
  byId("advice").hidden = !texts.length;
  // Unchanged text is left alone, so that an option in it can be selected and copied.
  if (list.textContent !== texts.join("")) list.replaceChildren(...texts.map((text) => element("li", text)));
}

function showFields({ fields }) {
  byId("fields").hidden = !fields.length;
  write({ "more-fields": fields.length > FIELDS ? `The first ${FIELDS} of ${fields.length}.` : "" });
  byId("fields").querySelector("tbody").replaceChildren(...fields.slice(0, FIELDS).map((each) => {
    const [row, name] = [element("tr", "", each.broken ? "broken" : ""), element("th")];
    name.title = each.field;
    name.append(element("bdi", each.field), element("small", each.broken ?? ""));
    const figures = [percent(each.presence), each.shift.toFixed(2), decimal(each.contribution)];
    row.append(name, ...figures.map((text) => element("td", text)));
    return row;
  }));
}

async function refresh() {
  try {
    const [model, curve] = await Promise.all([ask("model"), ask("curve")]);
    const points = curve.filter((point) => point.step > 0);
    byId("live").hidden = false;
    showFigures(model, points);
    showZones(model.totals);
    showRanking(model);
    showAdvice(model);
    showFields(model);
    drawChart(byId("chart"), points);
    drawBars(byId("strongest"), model.strongest.slice(0, BARS));
    suggestExample(model);
    const shard = model.shards > 1 ? `, shard ${model.shard} of ${model.shards}` : "";
    const ready = await fetch("readyz");
    tell("status", ready.ok ? model.role + shard : await ready.text(), !ready.ok);
  } catch (error) {
    tell("status", error.message, true);
  }
  setTimeout(refresh, REFRESH_MS);
}

// The largest contributions, the rest as one, and the bias: the bars add up to the score.
function explanation({ contributions, bias }) {
  const pairs = Object.entries(contributions).sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
  const rest = pairs.splice(BARS);
  const others = [`${count(rest.length)} more`, rest.reduce((sum, [, value]) => sum + value, 0)];
  return [...pairs, ...(rest.length ? [others] : []), ["bias", bias]];
}

async function tryExample(event) {
  event.preventDefault();
  byId("example").dataset.taken = "yes";
  try {
    const answer = await ask("predict?explain=true", { method: "POST", body: byId("example").value });
    if (Array.isArray(answer)) throw new Error("give one example here, not a list");
    tell("verdict", `Prediction ${answer.prediction}, score ${decimal(answer.score)}, `
      + `probability ${percent(answer.probability)}${answer.flagged ? ", flagged" : ""}`);
    drawBars(byId("contributions"), explanation(answer));
  } catch (error) {
    tell("verdict", error.message, true);
    drawBars(byId("contributions"), []);
  }
}

byId("try").addEventListener("submit", tryExample);
byId("example").addEventListener("focus", ({ target }) => { target.dataset.taken = "yes"; });
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim());
  byId("token").value = "";
});
refresh();
