// Making elements. Text only ever becomes a text node or an attribute's value, never markup.
"use strict";

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== undefined && value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) node.append(child);
  }
  return node;
}

const el = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

// The namespace is a name; nothing is fetched from it.
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Draws a node anew only when its data has changed, so that selections and focus survive a poll.
function redraw(node, data, draw) {
  const key = JSON.stringify(data);
  if (node.drawnFrom === key) return;
  node.drawnFrom = key;
  const opened = new Set([...node.querySelectorAll("details[open]")].map((one) => one.dataset.key));
  node.replaceChildren();
  fill(node, {}, [draw(data)]);
  for (const one of node.querySelectorAll("details")) {
    if (opened.has(one.dataset.key)) one.open = true;
  }
}

function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

const details = (key, label, ...children) =>
  el("details", { "data-key": key }, el("summary", {}, label), children);

// On a narrow screen each row becomes a card, with the headings as labels.
function table(headings, rows) {
  const cell = (content, i) => el("td", { "data-label": headings[i] }, content);
  return el(
    "table",
    {},
    el(
      "thead",
      {},
      el(
        "tr",
        {},
        headings.map((text) => el("th", { scope: "col" }, text)),
      ),
    ),
    el(
      "tbody",
      {},
      rows.map((row) => el("tr", {}, row.map(cell))),
    ),
  );
}

// A long list shows its start, and the rest on request.
function folded(key, items, most, draw) {
  if (items.length <= most) return draw(items, 0);
  const rest = details(key, `${number(items.length - most)} more`);
  rest.className = "folded";
  rest.unfold = () => {
    if (rest.children.length === 1) fill(rest, {}, [draw(items.slice(most), most)]);
  };
  rest.addEventListener("toggle", rest.unfold);
  return [draw(items.slice(0, most), 0), rest];
}

// Nobody can open a list on paper.
addEventListener("beforeprint", () => {
  const closed = [...document.querySelectorAll(".folded:not([open], .unprinted *)")];
  for (const one of closed) {
    one.unfold();
    one.open = true;
  }
  addEventListener("afterprint", () => closed.forEach((one) => (one.open = false)), { once: true });
});

// Of [name, value], without those that have no value.
const definitions = (facts) =>
  el(
    "dl",
    {},
    facts.map(([name, value]) => value && [el("dt", {}, name), el("dd", {}, value)]),
  );

const runLink = (id, replica) =>
  `#/run/${encodeURIComponent(id)}${replica === undefined ? "" : `/${replica}`}`;
const hostLink = (host) => `#/host/${encodeURIComponent(host)}`;
const deviceLink = (id) => `#/device/${encodeURIComponent(id)}`;
