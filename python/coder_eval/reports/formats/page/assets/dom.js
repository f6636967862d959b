// What the other scripts share. They are all joined into one module. Text only ever enters the page as text nodes.

const byId = (id) => document.getElementById(id);
const OUTCOMES = { P: "passed", F: "failed", U: "unscored", A: "aborted", W: "pending" };

/** Gives a node attributes and children. Children may be nested in lists, and those that are falsy are left out. */
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) {
      node.addEventListener(name.slice(2), value);
    } else if (name === "style") {
      // The page's security policy forbids a style attribute, but lets a script set the properties.
      for (const [property, text] of Object.entries(value)) node.style.setProperty(property, text);
    } else if (value !== false && value != null) {
      node.setAttribute(name, value);
    }
  }
  for (const child of children.flat(Infinity)) {
    if (child) node.append(child);
  }
  return node;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return fill(node, attributes, children);
}

const dot = (tone) => html("i", { class: `dot ${tone}` });
const badge = (tone, text) => html("span", { class: `badge ${tone}` }, text);
const notice = (tone, text) => text && html("p", { class: `notice ${tone}` }, text);
const preformatted = (text) => text && html("pre", { tabindex: 0 }, text);
const headingRow = (...children) => html("div", { class: "heading" }, children);

const wholeNumber = (number) => number.toLocaleString("en-US");
const threeDigits = (number) => String(Number(number.toPrecision(3)));

function dollars(amount) {
  if (amount >= 1 || amount === 0) return `$${amount.toFixed(2)}`;
  if (amount >= 0.01) return `$${amount.toFixed(3)}`;
  return `$${amount.toFixed(5)}`;
}

function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 120_000) return `${threeDigits(ms / 1000)} s`;
  return `${threeDigits(ms / 60_000)} min`;
}

function shorten(text, limit) {
  if (text.length <= limit) return text;
  return `${text.slice(0, limit - 1)}…`;
}

const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;
const repeatName = (repeat) => String(repeat).padStart(2, "0");
const trialName = (variant, task, repeat) => `${variant}/${task}/${repeatName(repeat)}`;

/** The first repeat that failed, or else the first with no score, or else the first. */
function repeatToOpen(cell) {
  if (cell.letters.includes("F")) return cell.letters.indexOf("F");
  return Math.max(cell.letters.search(/[UA]/), 0);
}

/** One task under one variant. `letters` has a key of OUTCOMES for each repeat. */
function unpackCell(packed) {
  if (!packed) return null;
  const [letters, score] = packed;
  const count = (letter) => letters.split(letter).length - 1;
  const passed = count("P");
  const scored = passed + count("F");
  const rate = scored ? passed / scored : null;
  return { letters, score, passed, scored, rate };
}

function unpackTask([id, tags, pack, cells]) {
  return { id, tags, pack, cells: cells.map(unpackCell) };
}

let data;
let variantNames;
let tasks;

/** Replaces all that the page knows of the run. What is on show stays until it is drawn again. */
function setData(newData) {
  data = newData;
  variantNames = data.variants.map((variant) => variant.name);
  tasks = data.tasks.map(unpackTask);
}

setData(JSON.parse(byId("data").textContent));

const cellOf = (task, variant) => task.cells[variantNames.indexOf(variant)];
