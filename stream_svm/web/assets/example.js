// The box in which to try an example.

const SUGGESTED_FIELDS = 6;
const NAMED_UNKNOWN = 5;

const isUnder = (name, fields) => fields.some((field) => `${name}.`.startsWith(`${field}.`));

// The field and the value that give a feature this name.
function fieldOf(name, textFields) {
  const [, textField, words] = name.match(/^([^:]*):(.*)$/s) ?? [];
  if (words && isUnder(textField, textFields)) {
    return [textField, words.replace(/^#(\d\d?)$/, (_, digits) => "1".repeat(digits))];
  }
  const [field, ...category] = name.split("=");
  return [field, category.length ? category.join("=") : 1];
}

// The daemon derives what lies under these fields, so a message does not hold it.
function isDerived(field, { entity, datetime, time_field }) {
  return isUnder(field, [...entity, ...datetime, time_field].filter(Boolean)) && !entity.includes(field);
}

function suggestedFeatures(model) {
  const { strongest, classes, options, fields } = model;
  const suffixes = isMulticlass(model) ? classes.map((name) => ` → ${name}`) : [];
  const features = new Map(options.entity.map((field) => [field, null]));
  const add = ([field, value]) => {
    const fits = features.has(field) ? features.get(field) === null : features.size < SUGGESTED_FIELDS;
    if (fits && !isDerived(field, options)) features.set(field, value);
  };
  for (const [name] of strongest.filter(([each]) => !each.includes(" × "))) {
    const suffix = suffixes.find((each) => name.endsWith(each)) ?? "";
    add(fieldOf(name.slice(0, name.length - suffix.length), options.text));
  }
  if (features.size === options.entity.length) {
    fields.filter(({ field }) => !features.has(field)).forEach(({ field }) => add([field, 1]));
  }
  return Object.fromEntries([...features].sort().map(([field, value]) => [field, value ?? "1"]));
}

function fitExample() {
  const box = byId("example");
  box.style.height = "0";
  box.style.height = `${box.scrollHeight + 2}px`;
}

// Starts the box with the model's own fields, until the reader takes it over.
function suggestExample(model) {
  const box = byId("example");
  if (box.dataset.taken) return;
  const message = model.features_field.split(".").filter(Boolean)
    .reduceRight((inner, key) => ({ [key]: inner }), suggestedFeatures(model));
  box.value = JSON.stringify(message, null, 2);
  fitExample();
}

function whyUnknown(name, { options, fields }) {
  const [field, value] = fieldOf(name, options.text);
  const code = (text) => `\`${text}\``;
  if (isUnder(field, options.text)) return `The model has not seen the word ${code(value)} in ${code(field)}.`;
  if (!fields.some((each) => isUnder(field, [each.field]))) return `The model knows no field ${code(field)}.`;
  if (value === 1) return `The model does not know ${code(field)} as a number.`;
  const mayBeNumber = value.trim() && !Number.isNaN(Number(value))
    && !isUnder(field, [...options.categorical, ...options.entity]);
  return `The model has not seen the category ${code(value)} in ${code(field)}.`
    + (mayBeNumber ? " If it is a number, leave out the quotes." : "");
}

// The largest contributions, the rest as one, and the bias: the bars add up to the score.
function explanation({ contributions, bias }) {
  const rows = Object.entries(contributions).sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
  const rest = rows.splice(BARS);
  const others = [`${count(rest.length)} more`, rest.reduce((sum, [, value]) => sum + value, 0), true];
  return [...rows, ...(rest.length ? [others] : []), ["the model's own bias", bias, true]];
}

function verdict(answer, model) {
  const likely = isMulticlass(model) ? answer.prediction : model.classes[1];
  return [
    `Predicts class ${answer.prediction}.`,
    `The probability of class ${likely} is ${percent(answer.probability)}.`,
    { true: "Flagged.", false: "Not flagged." }[answer.flagged],
    answer.review && "A person's label for it would teach the model much.",
  ].filter(Boolean).join(" ");
}

function clearAnswer(trouble = "") {
  write({ verdict: trouble });
  byId("verdict").className = trouble ? "trouble" : "";
  byId("explanation").hidden = true;
  fill(byId("unknown"), []);
}

function showAnswer(answer, model) {
  const { text, time_field: time } = model.options;
  const unknown = answer.unknown.filter((name) => !isDerived(fieldOf(name, text)[0], model.options));
  // An example with no time is given the present, so the hour and weekday always count.
  const isKnown = Object.keys(answer.contributions).some((name) => !time || !isUnder(name, [time]));
  const notes = unknown.slice(0, NAMED_UNKNOWN).map((name) => whyUnknown(name, model));
  if (unknown.length > NAMED_UNKNOWN) notes.push(`${count(unknown.length - NAMED_UNKNOWN)} more are unknown.`);
  if (!answer.step && !isKnown) {
    clearAnswer("No prediction: the model has learned nothing yet.");
    return;
  }
  if (unknown.length && !isKnown) {
    clearAnswer("No prediction: the model knows nothing in this example.");
  } else {
    clearAnswer();
    write({
      verdict: verdict(answer, model),
      score: `After ${count(answer.step)} examples, these parts add up to the score, ${decimal(answer.score)}.`,
    });
    drawBarKey(byId("contributions-key"), model, `class ${answer.prediction}`);
    drawBars(byId("contributions"), explanation(answer));
    byId("explanation").hidden = false;
  }
  fill(byId("unknown"), notes.map((note) => prose("li", note)));
}

async function tryExample(model) {
  const box = byId("example");
  const body = box.value;
  box.dataset.taken = "yes";
  clearAnswer();
  try {
    const answer = await ask("predict?explain=true", { method: "POST", body });
    if (Array.isArray(answer)) throw new Error("Give one example here, not a list.");
    if (box.value === body) showAnswer(answer, model);
  } catch (error) {
    if (box.value === body) clearAnswer(error.message);
  }
}
