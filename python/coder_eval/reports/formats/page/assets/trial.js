// One trial, or two side by side, and the way from one to the next.

/** Each key follows the link that has this `rel`. */
const KEY_RELATIONS = { j: "next", k: "prev", Escape: "up" };

/** The address and the data of the trials that are on show, so that a redraw with no news leaves them alone. */
let shownTrials = null;

/** Every trial has a summary. Only those most worth reading have a record, which holds the transcript. */
async function findTrial(name) {
  const match = name.match(/^([^/]*)\/(.*)\/(\d+)$/s);
  if (!match) return null;
  const [, variant, taskId, repeat] = match;
  const task = tasks.find((task) => task.id === taskId);
  if (!task) return null;

  const packed = await source.trial(name, task);
  if (!packed) return null;
  const summary = named(SUMMARY_FIELDS, packed.summary);
  return { name, variant, task, repeat: Number(repeat), summary, record: packed.record };
}

/** A trial that was opened from the list keeps the list's filters in its address. */
const cameFromList = () => currentSection() === "trials";

function linkToTrials(...names) {
  if (!cameFromList()) return trialLink(...names);
  return listLink(...names.map((name) => ["trial", name]));
}

/** The controls that move a pane to another variant or repeat of its task. */
function pickers({ task, variant, repeat }, linkTo, mark) {
  function goToVariant(event) {
    const chosen = event.target.value;
    const name = trialName(chosen, task.id, repeatToOpen(cellOf(task, chosen)));
    location.hash = linkTo(name);
  }

  const options = [];
  for (const name of variantNames) {
    if (cellOf(task, name)) options.push(html("option", { value: name, selected: name === variant }, name));
  }
  const repeats = [...cellOf(task, variant).letters].map((letter, index) => {
    const attributes = {
      href: linkTo(trialName(variant, task.id, index)),
      title: OUTCOMES[letter],
      "aria-current": index === repeat,
    };
    return html("a", attributes, dot(letter), repeatName(index));
  });
  return html(
    "div",
    { class: "controls" },
    mark,
    html("select", { "aria-label": "Variant", autocomplete: "off", onchange: goToVariant }, options),
    html("nav", { class: "repeats", "aria-label": "Repeats" }, repeats),
  );
}

/** The top of a trial. `linkTo` gives the address that shows the named trial in its place. */
function trialHead(trial, linkTo, mark) {
  const { summary } = trial;
  return [
    pickers(trial, linkTo, mark),
    factList(summary),
    explanations(trial),
    timeline(summary.phases),
    missingTranscript(trial),
  ];
}

function recordPath({ summary }) {
  if (!summary.status) return null;
  return html("p", { class: "source" }, "The whole record is ", html("code", {}, `${summary.folder}/task.json`));
}

function singleView(trial) {
  const criteria = criteriaSection(trial);
  const work = [transcriptSection(trial), ...changeSections(trial)].filter(Boolean);
  const columns = [
    criteria && html("div", { class: "card graded" }, criteria),
    work.length > 0 && html("div", { class: "card" }, work),
  ];
  return html(
    "article",
    { class: "pane" },
    html("div", { class: "card" }, trialHead(trial, linkToTrials)),
    html("div", { class: columns.every(Boolean) ? "columns" : null }, columns),
    recordPath(trial),
  );
}

function comparedPane(trials, index) {
  const names = trials.map((trial) => trial.name);
  const linkTo = (name) => linkToTrials(...names.with(index, name));
  const trial = trials[index];
  const head = trialHead(trial, linkTo, sideMark(index));
  return html("article", { class: "card pane" }, head, criteriaSection(trial), recordPath(trial));
}

function sideBySideLink(trials) {
  const [first] = trials;
  if (trials.length > 1) return html("a", { href: linkToTrials(first.name) }, "Show one trial");
  const other = counterpart(first);
  return other && html("a", { href: linkToTrials(first.name, other) }, "Compare side by side");
}

/** Links to the matches before and after the trial. From a comparison, they lead to comparisons. */
async function stepper(name, isComparing) {
  const { matches } = await currentMatches();
  const all = await listCache().trials;
  // The reader may have moved to a repeat that is no match, so neighbours are found by their place among all trials.
  const matching = new Set(matches);
  const place = all.findIndex((trial) => trial.name === name);
  const previous = all.findLast((trial, index) => index < place && matching.has(trial));
  const next = all.find((trial, index) => index > place && matching.has(trial));

  function link(trial, rel, text, key) {
    if (!trial) return html("span", { class: "muted" }, text);
    const repeat = Number(trial.name.slice(trial.name.lastIndexOf("/") + 1));
    const partner = isComparing && counterpart({ ...trial, repeat });
    return html("a", { href: linkToTrials(trial.name, partner), rel, title: `Key: ${key}` }, text);
  }

  const position = matches.indexOf(all[place]);
  const total = wholeNumber(matches.length);
  const count = position < 0 ? `not among the ${total}` : `${wholeNumber(position + 1)} of ${total}`;
  return html(
    "nav",
    { class: "stepper", "aria-label": "Matches" },
    link(previous, "prev", "‹ Previous", "k"),
    html("span", {}, count),
    link(next, "next", "Next ›", "j"),
  );
}

function backLink(name) {
  if (cameFromList()) return html("a", { href: listLink(["at", name]), rel: "up" }, "← Trials");
  return html("a", { href: "#tasks" }, "← All tasks");
}

async function trialView(names, trials) {
  const back = backLink(names[0]);
  if (trials.includes(null)) return [back, html("h1", {}, "This report has no such trial")];

  const [first] = trials;
  const isComparing = trials.length > 1;
  const steps = cameFromList() && (await stepper(first.name, isComparing));
  const description = first.record?.description;
  const taskIds = new Set(trials.map((trial) => trial.task.id));
  return [
    html("div", { class: "heading way" }, back, steps, sideBySideLink(trials)),
    viewTitle([...taskIds].join(" and ")),
    description !== first.task.id && html("p", { class: "muted" }, description),
    isComparing ? comparisonView(trials, (index) => comparedPane(trials, index)) : singleView(first),
  ];
}

/** Whether the address is of a view that `showTrialView` draws. */
const isTrialAddress = () => currentAddress().has("trial") || cameFromList();

/** Draws the view that the address names. With `inPlace`, the reader's focus and position are left alone. */
async function showTrialView({ inPlace = false } = {}) {
  const address = location.hash;
  const main = byId("trial");
  const names = currentAddress().getAll("trial").slice(0, 2);
  if (inPlace && !names.length && byId("filters")?.contains(document.activeElement)) {
    await drawMatches();
    return;
  }

  const trials = await Promise.all(names.map(findTrial));
  const state = JSON.stringify([address, trials.map((trial) => [trial?.summary, trial?.task.cells])]);
  if (inPlace && names.length && state === shownTrials) return;
  const content = await (names.length ? trialView(names, trials) : listView());
  // The reader may have moved on while the trials were being unpacked.
  if (address !== location.hash) return;

  const focusedRow = document.activeElement.dataset.name;
  shownTrials = state;
  byId("overview").hidden = true;
  main.hidden = false;
  main.replaceChildren();
  fill(main, {}, content);
  if (inPlace) {
    if (focusedRow) rowLink(focusedRow)?.focus({ preventScroll: true });
    return;
  }

  main.focus();
  scrollTo(0, 0);
  if (names.length) {
    main.querySelector(".match")?.scrollIntoView({ block: "nearest" });
  } else {
    rowLink(currentAddress().get("at"))?.focus();
  }
}

/** The keys of the list, and of the trials that were opened from it. */
function handleListKey(event) {
  const hasModifier = event.altKey || event.ctrlKey || event.metaKey;
  if (!cameFromList() || hasModifier || event.target.matches("input, select")) return;
  if (event.key === "/" && byId("filters")) {
    event.preventDefault();
    byId("filters").elements.text.focus();
  }
  const link = byId("trial").querySelector(`.way a[rel="${KEY_RELATIONS[event.key]}"]`);
  if (!link) return;
  // Otherwise Escape would go on to lead to the overview.
  event.stopPropagation();
  link.click();
}

document.addEventListener("keydown", handleListKey);
