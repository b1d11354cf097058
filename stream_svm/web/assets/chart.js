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

function lossAxis(frame, y, highest, tick) {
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

function drawChart(svg, points) {
  const { width, height } = svg.getBoundingClientRect();
  const frame = {
    left: PADDING.left, right: width - PADDING.right,
    top: PADDING.top, bottom: height - PADDING.bottom,
  };
  if (!points.length) {
    const middle = { x: width / 2, y: height / 2, "text-anchor": "middle" };
    return svg.replaceChildren(shape("text", middle, "Waiting for labelled examples"));
  }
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
  svg.replaceChildren(...lossAxis(frame, y, highest, tick), ...timeAxis(frame, x, seconds),
    ...lines, ...endLabels(frame, y, last));
}
