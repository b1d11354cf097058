// Fills the cards from /model and /status.

const BARS = 10;
const FIELDS = 30;
const RECENT = 1000;
const RARE = 0.1;
const RATE_POINTS = 10;
const FEW = 20;

// An untaught model scores everything 0, which says nothing of how well it will do.
const isMeasured = ({ totals }) => totals.zero_one_loss !== totals.examples || totals.hinge_loss !== totals.examples;

// Rows of [name, value], or of [words, value, true] for one that is not a feature.
function drawBars(list, rows) {
  const largest = Math.max(...rows.map(([, value]) => Math.abs(value))) || 1;
  fill(list, rows.map(([name, value, isWords]) => {
    const [row, bar] = [element("li"), element("i", "", value < 0 ? "negative" : "positive")];
    bar.style.width = percent(Math.abs(value) / largest);
    row.append(isWords ? element("em", name) : featureName(name), bar, element("span", decimal(value)));
    return row;
  }));
}

function drawBarKey(key, model, multiclassTarget) {
  const [negative, positive] = model.classes;
  const [up, down] = isMulticlass(model)
    ? [`for ${multiclassTarget}`, "against it"]
    : [`towards class ${positive}`, `towards class ${negative}`];
  fill(key, [element("span", up, "key positive"), element("span", down, "key negative")]);
}

// Over the last seconds, or over all the points where those saw too few.
function rate(points, key) {
  const last = points.at(-1);
  const brief = points.slice(-RATE_POINTS)[0];
  if (brief === last) return "";
  const first = last[key] - brief[key] >= FEW ? brief : points[0];
  const still = points.find((point) => point[key] === last[key]);
  const perSecond = Math.max(0, last[key] - first[key]) / (last.time - first.time);
  if (!perSecond || still.time <= brief.time) return `none in the last ${duration(last.time - still.time)}`;
  return perSecond < 2 ? `${count(60 * perSecond)} a minute` : `${count(perSecond)} a second`;
}

function showFlow(model, { points, waiting, lag, wait, now, started }) {
  const last = points.at(-1) ?? {};
  const standby = model.role === "standby";
  for (const key of ["predictions", "labels", "dead_letters"]) {
    write({ [key]: measured(standby ? null : last[key], count), [`${key}-rate`]: standby ? "" : rate(points, key) });
  }
  byId("waiting").parentNode.hidden = !wait;
  const shard = model.shards > 1 ? ` The figures below are of shard ${model.shard}, one of ${model.shards}.` : "";
  write({
    step: count(last.step ?? model.step),
    "step-rate": rate(points, "step"),
    waiting: standby ? NOT_MEASURED : count(waiting),
    "wait-length": wait ? `for up to ${wait.length}` : "",
    lag: standby ? NOT_MEASURED : count(lag),
    "flow-span": `Scored, labels and dead letters count from this process's start, ${duration(now - started)} ago.${shard}`,
  });
}

// What a reader must know of when an example enters the figures.
function lateness(wait) {
  if (!wait) return "Each example is scored before it is learned.";
  if (wait.assumes === null) return `An example counts when its label comes, up to ${wait.length} after it was scored.`;
  return `An example counts when its wait ends, so these judge the predictions of ${wait.length} ago and before.`;
}

function spanOfLosses(model) {
  const n = model.totals.examples;
  if (!n) return "No example has been counted yet.";
  if (!isMeasured(model)) return `The ${count(n)} examples so far were scored before anything was learned.`;
  if (n <= RECENT) return `Over the ${count(n)} examples counted so far.`;
  return `Over about the last ${count(RECENT)} examples, of ${count(n)} counted in all.`;
}

function showLosses(model, points, wait) {
  const { totals } = model;
  const figures = [
    ["zero-one", model.recent_zero_one_loss, totals.zero_one_loss, percent],
    ["majority", model.recent_majority_error, totals.majority_errors, percent],
    ["hinge", model.recent_hinge_loss, totals.hinge_loss, decimal],
  ];
  for (const [id, recent, sum, format] of figures) {
    write({
      [id]: measured(isMeasured(model) ? recent : null, format),
      [`${id}-all`]: isMeasured(model) && totals.examples > RECENT ? `${format(sum / totals.examples)} over all` : "",
    });
  }
  write({ "losses-span": `${spanOfLosses(model)} ${lateness(wait)}` });
  drawLosses(byId("chart"), points);
  for (const mark of ["drift", "restart"]) byId(`${mark}-key`).hidden = !byId("chart").querySelector(`.${mark}`);
}

function showFlags(flags, recent) {
  for (const node of document.querySelectorAll(".of-flags")) node.hidden = !flags;
  const amount = flags ? flags.caught_amount + flags.missed_amount : 0;
  byId("of-amounts").hidden = !amount;
  if (!flags) return;
  const { true_positives: caught, false_positives: wrong, false_negatives: missed } = recent ?? flags;
  const overall = (share) => (recent ? `; ${measured(share, percent)} over all` : "");
  const of = (n, things) => (n ? `of ${recent ? "the last" : "all"} ${count(n)} ${things}` : `no ${things} yet`);
  write({
    "flag-precision": measured(caught / (caught + wrong), percent),
    "flag-precision-span": of(caught + wrong, "flags counted") + overall(flags.precision),
    "flag-recall": measured(caught / (caught + missed), percent),
    "flag-recall-span": of(caught + missed, "positives counted") + overall(flags.recall),
    "amount-recall": measured(flags.amount_recall, percent),
    "amount-recall-span": `of all ${count(Math.round(amount))} counted`,
    flagged: count(flags.flagged),
    "flag-threshold": measured(flags.threshold, decimal),
  });
}

function showRanking(model, { wait, recent_flags }) {
  const { ranking: { all, recent }, flags, classes } = model;
  byId("ranking").hidden = isMulticlass(model);
  const examples = ({ positives, negatives }) => positives + negatives;
  // Where one class is rare, a low loss says little. So the ranking comes first.
  const isRare = examples(all) >= RECENT / 5 && Math.min(all.positives, all.negatives) < RARE * examples(all);
  const leads = flags || isRare || (wait && wait.assumes !== null);
  const [first, second] = (leads ? ["ranking", "losses"] : ["losses", "ranking"]).map(byId);
  if (first.nextElementSibling !== second) second.before(first);

  const span = (figure) => (recent[figure] === null ? "needs both classes"
    : `in about the last ${count(Number(examples(recent).toPrecision(2)))} examples; ${decimal(all[figure])} over all`);
  write({
    "ranking-title": flags ? "Flags and ranking" : "Ranking",
    "ranking-span": `A positive is an example of class ${classes[1]}. ${lateness(wait)}`,
    "average-precision": measured(recent.average_precision, decimal),
    "average-precision-span": span("average_precision"),
    chance: recent.auc === null ? "the share of positives" : decimal(recent.positives / examples(recent)),
    auc: measured(recent.auc, decimal),
    "auc-span": span("auc"),
    "log-loss": measured(all.log_loss, decimal),
  });
  showFlags(flags, recent_flags);
  drawPrecisionRecall(byId("precision-recall"), model.precision_recall, flags);
}

function showModel(model) {
  const { examples, zero_one_loss, inside_margin, beyond_margin, drift_events } = model.totals;
  for (const [zone, n] of Object.entries({ wrong: zero_one_loss, inside: inside_margin, beyond: beyond_margin })) {
    const share = isMeasured(model) ? n / examples : null;
    write({ [zone]: measured(share, percent) });
    byId("zones").querySelector(`.${zone}`).style.width = percent(share ?? 0);
  }
  write({
    features: count(model.features),
    norm: decimal(model.weight_norm),
    bias: decimal(model.bias),
    drift: count(drift_events),
    "strongest-note": model.strongest.length ? "The largest weights now." : "No feature has a weight yet.",
  });
  drawBarKey(byId("strongest-key"), model, "the class after the arrow");
  drawBars(byId("strongest"), model.strongest.slice(0, BARS));
}

function showFields({ fields }) {
  byId("fields").hidden = !fields.length;
  write({ "more-fields": fields.length > FIELDS ? `The first ${FIELDS} of ${fields.length}.` : "" });
  fill(byId("fields").querySelector("tbody"), fields.slice(0, FIELDS).map((each) => {
    const [row, name] = [element("tr", "", each.broken ? "broken" : ""), element("th")];
    name.append(featureName(each.field), element("small", each.broken ?? ""));
    const figures = [percent(each.presence), each.shift.toFixed(2), decimal(each.contribution)];
    row.append(name, ...figures.map((text) => element("td", text)));
    return row;
  }));
}

// `points` may go back past a restart, and `status.points` does not.
function showFigures(model, status, points) {
  showFlow(model, status);
  showLosses(model, points, status.wait);
  showRanking(model, status);
  showModel(model);
  showFields(model);
}
