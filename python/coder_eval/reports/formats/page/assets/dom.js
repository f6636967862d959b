// Shared by the other scripts, which are joined into one module. Text only ever enters the page as text nodes.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const variantNames = data.variants.map((variant) => variant.name);
const OUTCOMES = { P: "passed", F: "failed", U: "unscored", A: "aborted" };

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") for (const [key, text] of Object.entries(value)) node.style.setProperty(key, text);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const dot = (tone) => html("i", { class: `dot ${tone}` });
const badge = (tone, text) => html("span", { class: `badge ${tone}` }, text);

const whole = (number) => number.toLocaleString("en-US");
const short = (number) => String(Number(number.toPrecision(3)));
const dollars = (amount) => `$${amount.toFixed(amount >= 1 || !amount ? 2 : amount >= 0.01 ? 3 : 5)}`;
const duration = (ms) =>
  ms < 1000 ? `${Math.round(ms)} ms` : ms < 120e3 ? `${short(ms / 1e3)} s` : `${short(ms / 60e3)} min`;
const shorten = (text, limit) => (text.length > limit ? `${text.slice(0, limit - 1)}…` : text);

const trialName = (variant, task, repeat) => `${variant}/${task}/${String(repeat).padStart(2, "0")}`;
const trialLink = (...names) =>
  `#${names.map((name) => `trial=${encodeURIComponent(name).replaceAll("%2F", "/")}`).join("&")}`;

/** The repeat to open first: one that went wrong, if any did. */
const mostTelling = (letters) => Math.max(letters.search(letters.includes("F") ? /F/ : /[UA]/), 0);

const tasks = data.tasks.map(([id, tags, pack, cells]) => ({
  id,
  tags,
  pack,
  cells: cells.map((cell) => {
    if (!cell) return null;
    const [letters, score] = cell;
    const passed = letters.split("P").length - 1;
    const scored = passed + letters.split("F").length - 1;
    return { letters, score, passed, scored, rate: scored ? passed / scored : null };
  }),
}));
