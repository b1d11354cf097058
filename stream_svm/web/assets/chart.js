"use strict";

const SERIES = [
  { key: "recent_majority_error", style: "majority", label: "majority" },
  { key: "recent_hinge_loss", style: "hinge", label: "hinge" },
  { key: "recent_zero_one_loss", style: "zero-one", label: "0-1" },
];
const PADDING = { left: 40, right: 58, top: 10, bottom: 24 };
const LABEL_HEIGHT = 14;
const SHORTEST_SECONDS = 20;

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

function valueAxis(frame, y, highest, tick) {
  return Array.from({ length: Math.round(highest / tick) + 1 }, (_, n) => [
    shape("line", { x1: frame.left, x2: frame.right, y1: y(n * tick), y2: y(n * tick) }),
    shape("text", { x: frame.left - 6, y: y(n * tick) + 4, "text-anchor": "end" },
      Number((n * tick).toPrecision(3))),
  ]).flat();
}

function timeAxis(frame, x, seconds) {
  const tick = tickSize(seconds, Math.max(2, (frame.right - frame.left) / 70));
  return Array.from({ length: Math.floor(seconds / tick) + 1 }, (_, n) =>
    shape("text", { x: x(n * tick), y: frame.bottom + 18, "text-anchor": "middle" },
      n ? `−${n * tick} s` : "now"));
}

// Names each line at its end, lifting a name that would cover the one below.
function endLabels(frame, y, last) {
  let lowest = Infinity;
  return [...SERIES].sort((a, b) => last[a.key] - last[b.key]).map(({ key, style, label }) => {
    lowest = Math.min(y(last[key]) + 4, lowest - LABEL_HEIGHT);
    return shape("text", { x: frame.right + 6, y: lowest, class: style }, label);
  });
}

function frameOf(svg, padding) {
  const { width, height } = svg.getBoundingClientRect();
  return {
    left: padding.left, right: width - padding.right,
    top: padding.top, bottom: height - padding.bottom,
  };
}

function drawNotice(svg, text) {
  svg.replaceChildren(shape("text", { x: "50%", y: "50%", "text-anchor": "middle" }, text));
}

function drawChart(svg, points) {
  if (!points.length) return drawNotice(svg, "Waiting for labelled examples");
  const frame = frameOf(svg, PADDING);
  const last = points.at(-1);
  const seconds = Math.max(SHORTEST_SECONDS, last.time - points[0].time);
  const peak = Math.max(0.1, ...points.flatMap((point) => SERIES.map(({ key }) => point[key])));
  const tick = tickSize(peak, 6);
  const highest = Math.ceil(peak / tick) * tick;
  const x = (age) => frame.right - (age / seconds) * (frame.right - frame.left);
  const y = (loss) => frame.bottom - (loss / highest) * (frame.bottom - frame.top);
  const lines = SERIES.map(({ key, style }) => shape("polyline", {
    class: style,
    points: points.map((point) => `${x(last.time - point.time)},${y(point[key])}`).join(" "),
  }));
  svg.replaceChildren(...valueAxis(frame, y, highest, tick), ...timeAxis(frame, x, seconds),
    ...lines, ...endLabels(frame, y, last));
}

// `curves` has each window's points. `flag` is where the published flags stand, if anywhere.
function drawPrecisionRecall(svg, curves, flag) {
  if (!curves.all.length) return drawNotice(svg, "Waiting for labels of both classes");
  const frame = frameOf(svg, { ...PADDING, right: 12, bottom: PADDING.bottom + LABEL_HEIGHT });
  const dots = flag && flag.precision !== null && flag.recall !== null ? [flag] : [];
  const peak = Math.max(...[...curves.all, ...curves.recent, ...dots].map((p) => p.precision));
  const tick = tickSize(peak, 5);
  const highest = Math.ceil(peak / tick) * tick;
  const x = (recall) => frame.left + recall * (frame.right - frame.left);
  const y = (precision) => frame.bottom - (precision / highest) * (frame.bottom - frame.top);
  const below = (recall, drop, text) =>
    shape("text", { x: x(recall), y: frame.bottom + drop, "text-anchor": "middle" }, text);
  // A point's precision holds back to the point before, so the area is the average precision.
  const steps = (points) => points.flatMap(({ precision, recall }, n) =>
    [points[n - 1]?.recall ?? 0, recall].map((at) => `${x(at)},${y(precision)}`)).join(" ");
  svg.replaceChildren(
    ...valueAxis(frame, y, highest, tick),
    ...[0, 0.2, 0.4, 0.6, 0.8, 1].map((recall) => below(recall, 18, recall)),
    below(0.5, 18 + LABEL_HEIGHT, "recall"),
    ...["all", "recent"].map((name) => shape("polyline", { class: name, points: steps(curves[name]) })),
    ...dots.map((dot) => shape("circle", { class: "flag", cx: x(dot.recall), cy: y(dot.precision), r: 6 })),
  );
}
