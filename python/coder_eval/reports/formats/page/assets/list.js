// The list of trials and its filters, which are all in the address: "#trials&variant=new&status=failed".

const LIST_PAGE_SIZE = 100;
const SEARCH_BATCH = 50;
const FILTER_NAMES = ["task", "variant", "status", "ending", "criterion", "skill", "tool", "text"];

/** What has been worked out from the current `data`: its trials, and the matches of the latest filters. */
const listCaches = new WeakMap();

/** Pairs of a name and a value, for each filter that is set. */
function currentFilters() {
  const address = currentAddress();
  return FILTER_NAMES.map((name) => [name, address.get(name)?.trim()]).filter(([, value]) => value);
}

const listLink = (...pairs) => addressOf("trials", [...currentFilters(), ...pairs]);

async function readTrials() {
  const ordered = tasks.toSorted((a, b) => naturalOrder(a.id, b.id));
  const summaries = await Promise.all(ordered.map((task) => source.summaries(task)));
  return ordered.flatMap((task, index) =>
    summaries[index].map(([name, packed]) => {
      const summary = named(SUMMARY_FIELDS, packed);
      return { name, task, variant: name.slice(0, name.indexOf("/")), summary };
    }),
  );
}

function listCache() {
  if (!listCaches.has(data)) listCaches.set(data, { trials: readTrials() });
  return listCaches.get(data);
}

/** For each criterion that was evaluated, "met:" or "missed:" and its description. */
function criterionStates({ criteria }) {
  const evaluated = criteria.map(unpackCriterion).filter((criterion) => criterion.status !== "not_evaluated");
  return evaluated.map(({ passed, description }) => `${passed ? "met" : "missed"}:${description}`);
}

function matchesSkill({ skillsUsed }, value) {
  const [, state, name] = value.match(/^(\w*):?(.*)$/s);
  const wasUsed = name ? skillsUsed.includes(name) : skillsUsed.length > 0;
  return wasUsed === (state === "used");
}

/** The filters that a summary can answer. */
const SUMMARY_FILTERS = {
  task: ({ task }, value) => task.id.toLowerCase().includes(value.toLowerCase()),
  variant: ({ variant }, value) => variant === value,
  status: ({ summary }, value) => summary.outcome === value || summary.status === value,
  ending: ({ summary }, value) => summary.ending === value,
  criterion: ({ summary }, value) => criterionStates(summary).some((state) => state.trim() === value),
  skill: ({ summary }, value) => matchesSkill(summary, value),
};

function matchesTranscript(record, tool, search) {
  const calls = record.turns.flatMap((turn) => turn.calls).map(unpackCall);
  if (tool && !calls.some((call) => call.name === tool)) return false;
  if (!search || calls.some((call) => mentions(callTexts(call), search))) return true;
  return record.turns.some((turn) => {
    const messages = turn.messages.map((packed) => unpackMessage(packed).text);
    return mentions([turn.reply, ...messages], search);
  });
}

/** The trials that match, and how many could not be searched. It gives up once `isWanted()` is false. */
async function searchTrials(trials, filters, isWanted) {
  let candidates = await trials;
  for (const [name, value] of filters) {
    if (name in SUMMARY_FILTERS) candidates = candidates.filter((trial) => SUMMARY_FILTERS[name](trial, value));
  }
  const { tool, text } = Object.fromEntries(filters);
  if (!tool && !text) return { matches: candidates, unsearched: 0 };

  const readable = candidates.filter((trial) => trial.summary.abridged);
  const matches = [];
  let unsearched = 0;
  for (let start = 0; start < readable.length && isWanted(); start += SEARCH_BATCH) {
    const batch = readable.slice(start, start + SEARCH_BATCH);
    const loaded = await Promise.all(batch.map((trial) => source.trial(trial.name, trial.task)));
    batch.forEach((trial, index) => {
      const record = loaded[index]?.record;
      if (!record) {
        unsearched += 1;
      } else if (matchesTranscript(record, tool, text?.toLowerCase())) {
        matches.push(trial);
      }
    });
  }
  return { matches, unsearched };
}

/** The result of the address's filters. It is kept, so that stepping through the matches searches only once. */
function currentMatches() {
  const cache = listCache();
  const filters = currentFilters();
  const key = JSON.stringify(filters);
  if (cache.search?.key !== key) {
    const search = { key };
    cache.search = search;
    search.result = searchTrials(cache.trials, filters, () => cache.search === search);
  }
  return cache.search.result;
}

/** For each filter with a menu, pairs of a value and its text. */
function filterChoices(trials) {
  const valuesOf = (pick) => [...new Set(trials.flatMap(({ summary }) => pick(summary) ?? []))].sort(naturalOrder);
  const plain = (values) => values.map((value) => [value, value]);

  const skills = valuesOf((summary) => [...summary.skillsGiven, ...summary.skillsUsed]).flatMap((name) => [
    [`used:${name}`, `Used ${name}`],
    [`unused:${name}`, `Did not use ${name}`],
  ]);
  if (skills.length > 2) skills.unshift(["used", "Used some skill"], ["unused", "Used no skill"]);
  const criteria = valuesOf((summary) => summary.criteria.map(([description]) => description.trimEnd()));
  return {
    variant: plain(variantNames),
    status: plain([...valuesOf((summary) => summary.outcome), ...valuesOf((summary) => summary.status)]),
    ending: valuesOf((summary) => summary.ending).map((ending) => [ending, inWords(ending)]),
    criterion: [
      ...criteria.map((name) => [`missed:${name}`, `Missed: ${name}`]),
      ...criteria.map((name) => [`met:${name}`, `Met: ${name}`]),
    ],
    skill: skills,
    tool: plain(data.tools),
  };
}

function changeFilter(event) {
  keepInAddress("trials", { [event.target.name]: event.target.value, at: "" });
  drawMatches();
}

function filterMenu(name, choices) {
  const chosen = currentAddress().get(name) ?? "";
  const options = [["", "Any"], ...choices];
  // A link may hold a value that this run lacks. The menu still has to show what is filtering the list.
  if (!options.some(([value]) => value === chosen)) options.push([chosen, chosen]);
  if (options.length === 1) return null;
  const nodes = options.map(([value, text]) => html("option", { value, selected: value === chosen }, text));
  return html("label", {}, html("span", {}, name), html("select", { name, oninput: changeFilter }, nodes));
}

function filterField(name, label, placeholder) {
  const value = currentAddress().get(name);
  const input = html("input", { type: "search", name, value, placeholder, oninput: changeFilter });
  return html("label", { class: "typed" }, html("span", {}, label), input);
}

function filterForm(trials) {
  const menus = Object.entries(filterChoices(trials)).map(([name, choices]) => filterMenu(name, choices));
  return html(
    "form",
    // The address holds the values, so the browser must not bring back others.
    { id: "filters", role: "search", autocomplete: "off", onsubmit: (event) => event.preventDefault() },
    filterField("text", "Text", "In a command, its output or a reply  ( / )"),
    filterField("task", "Task", "Any"),
    menus,
  );
}

/** In a few words, why the trial did not pass. */
function causeText(summary) {
  if (summary.outcome === "passed") return "";
  if (summary.error) return withoutEscapes(summary.error);
  const criteria = summary.criteria.map(unpackCriterion);
  const missed = criteria.filter(({ status, gating, passed }) => status === "evaluated" && gating && !passed);
  const causes = [];
  if (summary.ending && summary.ending !== "completed") causes.push(`Ending: ${inWords(summary.ending)}`);
  if (missed.length) causes.push(`Missed: ${missed.map((criterion) => criterion.description).join("; ")}`);
  return causes.join(". ");
}

function trialRow({ name, task, variant, summary }) {
  // Back then returns to this row.
  const onclick = () => keepInAddress("trials", { at: name });
  const link = html("a", { href: listLink(["trial", name]), "data-name": name, onclick }, task.id);
  const repeat = name.slice(name.lastIndexOf("/") + 1);
  const cause = causeText(summary);
  const figures = [
    scoreText(summary.score),
    summary.status && wholeNumber(summary.calls + summary.subagentCalls),
    costText(summary),
    summary.status && duration(summary.seconds * 1000),
  ];
  return html(
    "tr",
    {},
    html("th", { scope: "row" }, link),
    html("td", { class: "where" }, variant, html("span", { class: "muted" }, ` ${repeat}`)),
    html("td", {}, statusBadge(summary)),
    html("td", { class: "cause" }, html("span", { title: cause }, cause)),
    figures.map((text) => html("td", { class: "number" }, text)),
  );
}

function trialTable(trials) {
  const heading = (text, kind) => html("th", { scope: "col", class: kind }, text);
  const headings = [
    ["Task", "Variant", "Status", "Why"].map((text) => heading(text)),
    ["Score", "Calls", "Cost", "Time"].map((text) => heading(text, "number")),
  ];
  return html("table", {}, html("thead", {}, html("tr", {}, headings)), html("tbody", {}, trials.map(trialRow)));
}

function pageLinks(matches, start) {
  if (matches.length <= LIST_PAGE_SIZE) return null;
  const link = (trial, text) => (trial ? html("a", { href: listLink(["at", trial.name]) }, text) : html("span"));
  const end = Math.min(start + LIST_PAGE_SIZE, matches.length);
  return html(
    "nav",
    { class: "heading pages", "aria-label": "Pages" },
    link(matches[start - LIST_PAGE_SIZE], "← Previous page"),
    html("span", { class: "muted" }, `${wholeNumber(start + 1)} to ${wholeNumber(end)}`),
    link(matches[end], "Next page →"),
  );
}

/** The count and the page of matches that holds the trial named by `at`. */
async function matchesView() {
  const { matches, unsearched } = await currentMatches();
  const total = (await listCache().trials).length;
  const at = currentAddress().get("at");
  const position = Math.max(matches.findIndex((trial) => trial.name === at), 0);
  const start = position - (position % LIST_PAGE_SIZE);
  const shown = matches.slice(start, start + LIST_PAGE_SIZE);

  const share = `${wholeNumber(matches.length)} of ${counted(total, "trial")}`;
  const count = html("span", { class: "muted", role: "status" }, share);
  const clear = currentFilters().length > 0 && html("a", { href: "#trials" }, "Clear the filters");
  const unread = `${counted(unsearched, "transcript")} could not be searched, because this page leaves out some transcripts.`;
  const hasBound = shown.some((trial) => costText(trial.summary).startsWith("≥"));
  return [
    headingRow(count, clear),
    unsearched > 0 && notice("neutral", `${unread} The command coder-eval view searches them all.`),
    shown.length > 0 && trialTable(shown),
    pageLinks(matches, start),
    hasBound && html("p", { class: "key" }, LOWER_BOUND_MEANING),
  ];
}

/** Draws the matches again, and leaves the filters as the reader has them. */
async function drawMatches() {
  const address = location.hash;
  const content = await matchesView();
  const results = byId("trial-list");
  if (address !== location.hash || !results) return;
  const focused = document.activeElement.dataset.name;
  results.replaceChildren();
  fill(results, {}, content);
  if (focused) rowLink(focused)?.focus({ preventScroll: true });
}

function rowLink(name) {
  return [...byId("trial-list").querySelectorAll("tbody a")].find((link) => link.dataset.name === name);
}

async function listView() {
  const form = filterForm(await listCache().trials);
  const results = html("div", { id: "trial-list" }, await matchesView());
  return [viewTitle("Trials"), html("section", { class: "card" }, form, results)];
}
