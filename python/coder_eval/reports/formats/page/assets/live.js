// Only in a page that `coder-eval view` serves: asks the server for trials, and keeps the page up to date.

const POLL_MS = 1500;
const STAGE_TONES = { "setting up": "neutral", running: "same", "on a node": "same", grading: "undecided" };

/** The server's version of the report on show, and the summaries of its trials once they have been asked for. */
let shownVersion;
let liveSummaries = null;

async function ask(path, values = {}) {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(values)) query.set(name, value);
  const response = await fetch(`${path}?${query}`);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

source.summaries = async (task) => {
  liveSummaries ??= ask("summaries").then((entries) => new Map(entries));
  return (await liveSummaries).get(task.id) ?? [];
};
source.trial = (name) => ask("trial", { name });

function callLine({ tool, subject, status }) {
  return html("li", {}, dot(status === "unknown" ? "W" : CALL_TONES[status]), html("b", {}, tool), html("code", {}, subject));
}

function activeTrial({ name, stage, seconds, calls, latestCalls }) {
  const facts = [`${wholeNumber(Math.round(seconds))} s`];
  if (calls) facts.unshift(`${wholeNumber(calls)} ${calls === 1 ? "call" : "calls"}`);
  const title = html("span", {}, badge(STAGE_TONES[stage], stage), html("strong", {}, name));
  const heading = headingRow(title, html("small", { class: "muted" }, facts.join(" · ")));
  return html("article", {}, heading, html("ul", {}, latestCalls.map(callLine)));
}

function drawActivity(activity) {
  byId("activity").hidden = !activity;
  if (!activity) return;
  const { finished, planned, stages, trials, spent } = activity;
  const facts = [`${wholeNumber(finished)} of ${wholeNumber(planned)} finished`];
  for (const [stage, count] of Object.entries(stages)) facts.push(`${wholeNumber(count)} ${stage}`);
  if (spent) facts.push(`${spent} spent so far`);
  const others = Object.values(stages).reduce((sum, count) => sum + count, 0) - trials.length;
  const parts = [
    headingRow(html("h2", {}, "Now running"), html("span", { class: "muted" }, facts.join(" · "))),
    html("progress", { value: finished, max: planned, "aria-label": "Finished trials" }),
    html("div", { class: "active" }, trials.map(activeTrial)),
  ];
  if (others) parts.push(html("p", { class: "muted" }, `And ${wholeNumber(others)} more, which started later.`));
  byId("activity").replaceChildren(...parts);
}

function outcomeOfTrial(name) {
  const [, variant, id, repeat] = name.match(/^([^/]*)\/(.*)\/(\d+)$/s) ?? [];
  const task = tasks.find((task) => task.id === id);
  return task && cellOf(task, variant)?.letters[Number(repeat)];
}

/** A trial that is being read is drawn again only if its own outcome changes, and a list if any does. */
function outcomesOnShow() {
  const names = currentAddress().getAll("trial");
  return JSON.stringify(names.length ? names.map(outcomeOfTrial) : tasks);
}

async function applyUpdate(parts) {
  const before = outcomesOnShow();
  const template = html("template");
  // The server escapes all text in the parts, and the page's policy lets no other script run.
  template.innerHTML = parts;
  liveSummaries = null;
  drawnWidth = 0;
  keepingFocus(() => {
    loadParts(template.content);
    drawIfStale();
  });
  if (isTrialAddress() && outcomesOnShow() !== before) await showTrialView({ inPlace: true });
}

function showTrouble(text) {
  byId("trouble")?.remove();
  if (text) document.body.append(html("p", { id: "trouble", class: "notice failed", role: "alert" }, text));
}

async function poll() {
  const began = performance.now();
  try {
    if (!document.hidden) {
      const state = await ask("state", { seen: shownVersion });
      if (state.parts) await applyUpdate(state.parts);
      drawActivity(state.activity);
      shownVersion = state.version;
      showTrouble("");
    }
  } catch (error) {
    showTrouble(`This page is not being updated: ${error.message}`);
  }
  setTimeout(poll, Math.max(began + POLL_MS - performance.now(), POLL_MS / 3));
}

addEventListener("unhandledrejection", (event) => {
  // What failed is asked for again at the next poll, since the server may be back by then.
  shownVersion = "";
  byId("overview").hidden = true;
  byId("trial").hidden = false;
  byId("trial").replaceChildren(notice("failed", `This could not be shown: ${event.reason.message}`));
});
if (new URLSearchParams(location.search).has("open")) {
  document.querySelector("header nav").prepend(html("a", { href: "./" }, "← Runs"));
}
const firstState = JSON.parse(byId("state").textContent);
shownVersion = firstState.version;
drawActivity(firstState.activity);
setTimeout(poll, POLL_MS);
