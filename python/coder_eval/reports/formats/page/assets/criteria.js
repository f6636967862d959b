// A trial's criteria, with each judged statement and test. details.py makes the lists that are taken apart here.

const CRITERION_FIELDS = [
  "description",
  "type",
  "status",
  "passed",
  "score",
  "threshold",
  "weight",
  "gating",
  "details",
  "error",
  "findings",
  "step",
  "transcriptPath",
  "parts",
  "totalParts",
];
const PART_FIELDS = ["name", "passed", "details", "kind"];
const TEST_KINDS = { fail_to_pass: "has to be fixed", pass_to_pass: "has to keep passing" };
const MOST_PASSED_TESTS_OPEN = 5;

const unpackCriterion = (packed) => named(CRITERION_FIELDS, packed);

function criterionBadge({ status, passed, gating, weight }, summary) {
  const state = passed ? "met" : "not met";
  if (status === "not_evaluated") return badge("neutral", "not evaluated");
  if (status === "evaluated_post_failure") return badge("undecided", `${state}, checked after the failure`);
  if (!gating || weight <= 0) return badge("neutral", `${state}, for information only`);
  if (!passed && summary.earlyStop && summary.outcome === "passed") return badge("neutral", "not met when stopped");
  const outcome = passed ? "passed" : "failed";
  return badge(outcome, outcome);
}

function criterionFigures({ type, step, score, threshold, weight }) {
  const figures = [type];
  if (step !== null) figures.push(`step ${step + 1}`);
  if (score !== null) figures.push(`${score}, needs ${threshold}`);
  if (weight !== 1) figures.push(`weight ${weight}`);
  return html("small", { class: "muted" }, figures.join(" · "));
}

function partItem({ name, passed, details, kind }) {
  const outcome = passed ? "passed" : "failed";
  const mark = html("b", { class: outcome, role: "img", "aria-label": outcome }, passed ? "✓" : "✗");
  if (kind === "statement") {
    const evidence = details && html("blockquote", { class: "prose" }, details);
    return html("li", {}, mark, html("div", {}, name, evidence));
  }
  const sort = kind && html("small", { class: "muted" }, ` ${TEST_KINDS[kind] ?? inWords(kind)}`);
  return html("li", {}, mark, html("div", {}, html("code", {}, name), sort, terminalOutput(details)));
}

/** Every statement is on show. So is each test that failed, while many that passed are folded away. */
function partLists({ parts: packed, totalParts }) {
  const parts = packed.map((part) => named(PART_FIELDS, part));
  const list = (chosen) => html("ul", { class: "parts" }, chosen.map(partItem));
  const isPassedTest = (part) => part.passed && part.kind !== "statement";
  const passedTests = parts.filter(isPassedTest);

  const nodes = [];
  if (passedTests.length > MOST_PASSED_TESTS_OPEN) {
    nodes.push(list(parts.filter((part) => !isPassedTest(part))));
    const summary = html("summary", { class: "muted" }, `${wholeNumber(passedTests.length)} passed`);
    nodes.push(html("details", {}, summary, list(passedTests)));
  } else {
    nodes.push(list(parts));
  }
  if (totalParts > parts.length) nodes.push(cutNotice(counted(totalParts - parts.length, "more result")));
  return nodes;
}

/** A criterion counts its step from 0, and a turn from 1. */
function isUnreached({ step, status }, record) {
  if (!record?.turns.length || step === null || status !== "not_evaluated") return false;
  return record.turns.every((turn) => turn.number <= step);
}

function criterionView(packed, { summary, record }) {
  const criterion = unpackCriterion(packed);
  const isJudged = criterion.type.endsWith("judge");
  const findings = criterion.findings.map((finding) => html("li", {}, finding));
  const transcript = criterion.transcriptPath && `The judge's transcript: ${criterion.transcriptPath}`;
  return html(
    "div",
    { class: "criterion" },
    html("p", {}, criterionBadge(criterion, summary), html("b", {}, criterion.description)),
    criterionFigures(criterion),
    isUnreached(criterion, record) && html("p", { class: "muted" }, "The trial ended before this step."),
    isJudged ? markdown(criterion.details) : terminalOutput(criterion.details),
    partLists(criterion),
    html("ul", { class: "findings muted" }, findings),
    notice("error", criterion.error),
    transcript && html("small", { class: "muted" }, transcript),
  );
}

/** The summary's criteria are shortened, so the record's are preferred. */
function criteriaSection(trial) {
  const criteria = trial.record?.criteria ?? trial.summary.criteria;
  return titled("Criteria", criteria.map((packed) => criterionView(packed, trial)));
}
