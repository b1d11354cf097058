"use strict";

// Names and errors come from users' data, so they only ever go into textContent.

const NOT_MEASURED = "n/a";

const byId = (id) => document.getElementById(id);
const count = (n) => Math.round(n).toLocaleString("en");
const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.01 ? 2 : 1)}%`;
const decimal = (n) => (Math.abs(n) < 1e4 ? n.toFixed(3) : n.toExponential(1)).replace(/^-/, "−");
const measured = (n, format) => (Number.isFinite(n) ? format(n) : NOT_MEASURED);
const duration = (seconds) => (seconds < 120 ? `${count(seconds)} s` : `${count(seconds / 60)} min`);
const isMulticlass = ({ options, classes }) => options.multiclass || classes.length > 2;

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// A long name wraps, at its dots and underscores where it can.
function featureName(name) {
  const node = element("bdi");
  node.append(...name.split(/(?<=[._=:])/).flatMap((part) => [part, element("wbr")]));
  return node;
}

// Unchanged text is left alone, so that it can be selected and copied.
function write(texts) {
  for (const [id, text] of Object.entries(texts)) {
    if (byId(id).textContent !== text) byId(id).textContent = text;
  }
}

function fill(parent, children) {
  const old = parent.children;
  const same = old.length === children.length && children.every((child, n) => child.isEqualNode(old[n]));
  if (!same) parent.replaceChildren(...children);
}

// Text in which `this` is code.
function prose(tag, text, className = "") {
  const node = element(tag, "", className);
  node.append(...text.split(/`([^`]*)`/).map((part, n) => (n % 2 ? element("code", part) : part)));
  return node;
}
