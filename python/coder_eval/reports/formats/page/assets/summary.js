// What the page has of every trial: its facts, and what they mean. packing.py makes the list that is taken apart here.

const SUMMARY_FIELDS = [
  "outcome",
  "status",
  "ending",
  "score",
  "seconds",
  "costs",
  "costComplete",
  "tokens",
  "calls",
  "subagentCalls",
  "model",
  "isolation",
  "reusedFrom",
  "earlyStop",
  "errorCategory",
  "error",
  "question",
  "folder",
  "phases",
  "criteria",
  "skillsGiven",
  "skillsUsed",
  "undescribedSkills",
  "abridged",
];
const PHASES = [
  { name: "Set-up", tone: "series-0" },
  { name: "Start-up", tone: "series-4" },
  { name: "Model", tone: "series-1" },
  { name: "Throttled", tone: "unscored" },
  { name: "Tools", tone: "series-3" },
  { name: "Teardown", tone: "series-5" },
  { name: "Grading", tone: "series-2" },
];
const SPENDERS = ["agent", "judges", "simulated user"];
const LOWER_BOUND_MEANING = "≥ marks a lower bound: some usage has no known price or was not reported.";
const EARLY_STOPS = {
  criterion_passed: "had passed",
  criterion_failed: "had failed",
  decision_budget_exceeded: "had not passed in time",
};
const OUTCOME_MEANINGS = {
  unscored: "This trial is unscored: it counts neither as a pass nor as a failure.",
  aborted: "This trial was aborted: it counts neither as a pass nor as a failure.",
  pending: "This trial has not finished.",
};

/** Names the items of a packed list. */
function named(fields, list) {
  const object = {};
  for (let index = 0; index < fields.length; index++) object[fields[index]] = list[index];
  return object;
}

function counted(number, noun) {
  return `${wholeNumber(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** The items under a heading, or nothing if there are none. */
function titled(title, items) {
  if (!items.length) return null;
  return html("section", {}, html("h3", {}, title), items);
}

/** Each run of a trend has trials of the same names, so the title says which run is on show. */
function viewTitle(text) {
  return html("h1", {}, text, data.trend.length > 0 && html("span", {}, ` in ${data.run}`));
}

const inWords = (name) => name.replaceAll("_", " ");

function statusBadge({ outcome, status }) {
  return badge(outcome, status ?? outcome);
}

/** Rounding must not make a score look perfect. */
function scoreText(score) {
  if (score === null) return "";
  return score < 1 && score >= 0.995 ? "<1.00" : score.toFixed(2);
}

/** What the agent, the judges and the simulated user cost together. */
function costText({ costs, costComplete }) {
  const known = costs.filter((cost) => cost !== null);
  if (!known.length) return costComplete ? "" : "unknown";
  const total = dollars(known.reduce((sum, cost) => sum + cost));
  return costComplete ? total : `≥${total}`;
}

function costShares({ costs }) {
  const shares = [];
  costs.forEach((cost, index) => {
    if (cost !== null) shares.push(`${SPENDERS[index]} ${dollars(cost)}`);
  });
  const isAgentAlone = shares.length === 1 && costs[0] !== null;
  return isAgentAlone ? "" : shares.join(", ");
}

function skillBadges({ skillsGiven, skillsUsed, undescribedSkills }) {
  return [...new Set([...skillsUsed, ...skillsGiven])].map((name) => {
    if (skillsUsed.includes(name)) return badge("same", `${name}: used`);
    const note = undescribedSkills.includes(name) ? " without its whole description" : "";
    return badge("neutral", `${name}: offered${note}, not used`);
  });
}

function factList(summary) {
  const list = html("dl", { class: "facts" });
  function add(name, value, note) {
    const small = note && html("small", {}, note);
    list.append(html("div", {}, html("dt", {}, name), html("dd", {}, value, small)));
  }

  add("Status", statusBadge(summary));
  if (summary.score !== null) add("Score", scoreText(summary.score));
  if (summary.ending && summary.ending !== "completed") add("Ending", inWords(summary.ending));
  if (summary.status) add("Time", duration(summary.seconds * 1000));
  if (costText(summary)) add("Cost", costText(summary), costShares(summary));
  if (summary.tokens !== null) add("Tokens", wholeNumber(summary.tokens));
  if (summary.calls || summary.subagentCalls) {
    const note = summary.subagentCalls > 0 && `${wholeNumber(summary.subagentCalls)} by sub-agents`;
    add("Tool calls", wholeNumber(summary.calls + summary.subagentCalls), note);
  }
  if (summary.model) add("Model", summary.model);
  if (summary.isolation === "none") add("Isolation", badge("failed", "none"));
  if (summary.reusedFrom) add("Reused from", summary.reusedFrom, "which paid for the agent");
  const skills = skillBadges(summary);
  if (skills.length) add("Skills", html("span", { class: "skills" }, skills));
  return list;
}

/** The notices that explain a trial's facts. The record's texts are preferred, as they are longer. */
function explanations({ summary, record }) {
  const notices = [];
  const error = [summary.errorCategory, record?.error ?? summary.error].filter(Boolean).join(": ");
  const lines = [OUTCOME_MEANINGS[summary.outcome], withoutEscapes(error)];
  notices.push(notice(summary.outcome, lines.filter(Boolean).join("\n")));

  if (summary.earlyStop) {
    const [reason, criterion, call] = summary.earlyStop;
    const cause = `The agent was stopped early, at call ${call}, because “${criterion}” ${EARLY_STOPS[reason]}.`;
    const effect = "Only criteria with stop_early decide the status. The others were checked on unfinished work.";
    notices.push(notice("same", `${cause} ${effect}`));
  }
  if (summary.question) notices.push(notice("unscored", `The agent asked: ${record?.question ?? summary.question}`));
  if (costText(summary).startsWith("≥")) notices.push(html("p", { class: "key" }, LOWER_BOUND_MEANING));
  return notices;
}

function timeline(durations) {
  const bars = [];
  const legend = [];
  PHASES.forEach(({ name, tone }, index) => {
    const ms = durations[index];
    if (ms === null || ms < 0.5) return;
    bars.push(html("i", { class: tone, title: name, style: { flex: ms } }));
    legend.push(html("span", {}, dot(tone), `${name} ${duration(ms)}`), " ");
  });
  if (!bars.length) return null;
  const phases = html("div", { class: "phases" }, bars);
  return html("div", { class: "timeline" }, phases, html("p", { class: "key" }, legend));
}
