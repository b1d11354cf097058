// The two charts, as SVG.

const SERIES = [
  { key: "recent_majority_error", style: "majority", label: "guess" },
  { key: "recent_hinge_loss", style: "hinge", label: "hinge" },
  { key: "recent_zero_one_loss", style: "zero-one", label: "0-1" },
];
const LABEL_HEIGHT = 14;
const SHORTEST_SECONDS = 20;
const LONGEST_GAP_SECONDS = 5;

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

// The smallest of 1, 2, 5, 10, 20... that covers the range in that many steps.
function tickSize(range, steps) {
  const power = 10 ** Math.floor(Math.log10(range / steps));
  return [1, 2, 5, 10].map((n) => n * power).find((size) => size * steps >= range);
}

function frameOf(svg, right, bottom) {
  const { width, height } = svg.getBoundingClientRect();
  return { left: 62, right: width - right, top: 16, bottom: height - bottom };
}

// The vertical axis from 0 to about `peak`: its scale, and its shapes.
function valueAxis(frame, peak, title, format) {
  const tick = tickSize(peak, 5);
  const ticks = Math.ceil(peak / tick);
  const y = (value) => frame.bottom - (value / (ticks * tick)) * (frame.bottom - frame.top);
  const turned = `translate(13 ${(frame.top + frame.bottom) / 2}) rotate(-90)`;
  const shapes = Array.from({ length: ticks + 1 }, (_, n) => [
    shape("line", { x1: frame.left, x2: frame.right, y1: y(n * tick), y2: y(n * tick) }),
    shape("text", { x: frame.left - 6, y: y(n * tick) + 4, "text-anchor": "end" }, format(n * tick)),
  ]);
  return [y, [...shapes.flat(), shape("text", { transform: turned, "text-anchor": "middle" }, title)]];
}

const lossTick = (n) => (n && (n < 1e-3 || n >= 1e4) ? n.toExponential(1) : Number(n.toPrecision(3)));
const shareTick = (n) => `${Number((100 * n).toPrecision(2))}%`;

function timeAxis(frame, x, seconds) {
  const tick = tickSize(seconds, Math.max(2, (frame.right - frame.left) / 70));
  return Array.from({ length: Math.floor(seconds / tick) + 1 }, (_, n) =>
    shape("text", { x: x(n * tick), y: frame.bottom + 18, "text-anchor": "middle" },
      n ? `−${n * tick} s` : "latest"));
}

// Names each line at its end, moving names apart and keeping them inside the frame.
function endLabels(frame, y, last) {
  let lowest = Infinity;
  return [...SERIES].sort((a, b) => last[a.key] - last[b.key]).map(({ key, style, label }, n) => {
    const highest = frame.top + (SERIES.length - 1 - n) * LABEL_HEIGHT;
    lowest = Math.min(Math.max(y(last[key]) + 4, highest), lowest - LABEL_HEIGHT);
    return shape("text", { x: frame.right + 6, y: lowest, class: style }, label);
  });
}

function drawNotice(svg, text) {
  svg.replaceChildren(shape("text", { x: "50%", y: "50%", "text-anchor": "middle" }, text));
}

// Splits the points where none were taken, so that no line is drawn across an outage.
function unbrokenRuns(points) {
  const runs = [];
  points.forEach((point, n) => {
    const joined = n && point.time - points[n - 1].time < LONGEST_GAP_SECONDS && !point.restart;
    if (joined) runs.at(-1).push(point);
    else runs.push([point]);
  });
  return runs;
}

function drawLosses(svg, readings) {
  const points = readings.filter((point) => point.recent_hinge_loss !== null);
  if (!points.length) return drawNotice(svg, "Nothing is measured yet");
  const frame = frameOf(svg, 46, 24);
  const last = points.at(-1);
  const seconds = Math.max(SHORTEST_SECONDS, last.time - points[0].time);
  const peak = Math.max(0.01, ...points.flatMap((point) => SERIES.map(({ key }) => point[key])));
  const [y, axis] = valueAxis(frame, peak, "loss", lossTick);
  const x = (age) => frame.right - (age / seconds) * (frame.right - frame.left);
  const at = (point) => x(last.time - point.time);
  const lines = unbrokenRuns(points).flatMap((run) => SERIES.map(({ key, style }) =>
    shape("polyline", { class: style, points: run.map((p) => `${at(p)},${y(p[key])}`).join(" ") })));
  const mark = (style) => (point) =>
    shape("path", { class: style, d: `M${at(point)},${frame.bottom}V${frame.top - 4}l-4,-8h8l-4,8` });
  const drifts = points.filter((point, n) => n && point.drift_events > points[n - 1].drift_events);
  svg.replaceChildren(...axis, ...timeAxis(frame, x, seconds), ...drifts.map(mark("drift")),
    ...points.filter((point) => point.restart).map(mark("restart")), ...lines, ...endLabels(frame, y, last));
}

// `curves` has each window's points. `flag` is where the published flags stand, if anywhere.
function drawPrecisionRecall(svg, curves, flag) {
  if (!curves.all.length) return drawNotice(svg, "Waiting for labels of both classes");
  const frame = frameOf(svg, 20, 28 + LABEL_HEIGHT);
  const dots = flag && flag.precision !== null && flag.recall !== null ? [flag] : [];
  const peak = Math.max(0.01, ...[...curves.all, ...curves.recent, ...dots].map((p) => p.precision));
  const [y, axis] = valueAxis(frame, peak, "precision", shareTick);
  const x = (recall) => frame.left + recall * (frame.right - frame.left);
  const below = (recall, drop, text) =>
    shape("text", { x: x(recall), y: frame.bottom + drop, "text-anchor": "middle" }, text);
  // A point's precision holds back to the point before, so the area is the average precision.
  const steps = (points) => points.flatMap(({ precision, recall }, n) =>
    [points[n - 1]?.recall ?? 0, recall].map((at) => `${x(at)},${y(precision)}`)).join(" ");
  svg.replaceChildren(
    ...axis,
    ...[0, 0.25, 0.5, 0.75, 1].map((recall) => below(recall, 18, shareTick(recall))),
    below(0.5, 22 + LABEL_HEIGHT, "recall"),
    ...["all", "recent"].map((name) => shape("polyline", { class: name, points: steps(curves[name]) })),
    ...dots.map((dot) => shape("circle", { class: "flag", cx: x(dot.recall), cy: y(dot.precision), r: 6 })),
  );
}
