// One trial, or two side by side. The lists that are taken apart here are made in packing.py.

const PHASES = ["Set-up", "Start-up", "Model", "Tools", "Teardown", "Grading"];
const PHASE_TONES = ["series-0", "series-4", "series-1", "series-3", "series-5", "series-2"];
const recordPacks = new Map(data.records);
const opened = new Map();

function openPack(number) {
  if (!opened.has(number)) {
    const bytes = Uint8Array.from(atob(byId(`pack-${number}`).textContent), (character) => character.charCodeAt(0));
    const text = new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
    opened.set(
      number,
      text.json().then((entries) => new Map(entries)),
    );
  }
  return opened.get(number);
}

async function findTrial(name) {
  const [, variant, id, repeat] = name.match(/^([^/]*)\/(.*)\/(\d+)$/s) ?? [];
  const task = tasks.find((task) => task.id === id);
  const facts = task && new Map((await openPack(task.pack)).get(id)).get(name);
  if (!facts) return null;
  const record = recordPacks.has(name) ? (await openPack(recordPacks.get(name))).get(name) : null;
  return { name, variant, task, repeat: Number(repeat), facts, record };
}

const cellOf = (task, variant) => task.cells[variantNames.indexOf(variant)];
const part = (title, ...content) => content.flat(Infinity).some(Boolean) && [html("h3", {}, title), content];
const notice = (tone, text) => text && html("p", { class: `notice ${tone}` }, text);
const block = (text) => text && html("pre", { tabindex: 0 }, text);

function criterion([
  description,
  type,
  status,
  met,
  score,
  threshold,
  weight,
  details,
  error,
  findings,
  step,
  transcript,
]) {
  const state = met ? "passed" : "failed";
  const mark = {
    evaluated: weight > 0 ? badge(state, state) : badge("neutral", "informs"),
    evaluated_post_failure: badge("undecided", `${met ? "met" : "not met"}, checked after the failure`),
    not_evaluated: badge("neutral", "not evaluated"),
  }[status];
  const figures = [
    type,
    step !== null && `step ${step}`,
    score !== null && `${score.toFixed(2)}, needs ${threshold}`,
    weight !== 1 && `weight ${weight}`,
  ];
  return html(
    "div",
    { class: "criterion" },
    html(
      "div",
      { class: "heading" },
      html("span", {}, mark, description),
      html("small", { class: "muted" }, figures.filter(Boolean).join(" · ")),
    ),
    type.endsWith("judge") ? html("p", { class: "prose muted" }, details) : block(details),
    html(
      "ul",
      { class: "muted" },
      findings.map((finding) => html("li", {}, finding)),
    ),
    notice("error", error),
    transcript && html("small", { class: "muted" }, `The judge's transcript: ${transcript}`),
  );
}

function timeline(phases) {
  const known = phases.map((ms, index) => [ms, PHASES[index], PHASE_TONES[index]]).filter(([ms]) => ms >= 0.5);
  return (
    known.length > 0 && [
      html(
        "div",
        { class: "phases" },
        known.map(([ms, name, tone]) => html("i", { class: tone, title: name, style: { flex: ms } })),
      ),
      html(
        "p",
        { class: "key" },
        known.map(([ms, name, tone]) => [html("span", {}, dot(tone), `${name} ${duration(ms)}`), " "]),
      ),
    ]
  );
}

function toolCall([name, parameters, status, output, , , started, ms], turnMs) {
  const share = (value) => `${(100 * value) / (turnMs || 1)}%`;
  const summary = html(
    "summary",
    { class: status, title: status },
    dot({ success: "P", error: "F", unknown: "U" }[status]),
    html("b", {}, name),
    html("code", {}, shorten(parameters[0]?.[1] ?? "", 200)),
    started !== null &&
      html("span", { class: "track" }, html("i", { style: { left: share(started), width: share(ms ?? turnMs) } })),
    html("small", {}, ms === null ? status : duration(ms)),
  );
  return html(
    "details",
    { class: "call" },
    summary,
    block(parameters.map(([key, value]) => `${key}: ${value}`).join("\n")),
    block(output),
  );
}

function transcript(turn) {
  const root = html("div", {}, html("p", { class: "message user" }, turn.prompt));
  const nests = new Map();
  const steps = [
    ...turn.messages.map(([kind, text, before, parent]) => ({
      at: before - 0.5,
      parent,
      node: html("p", { class: `message ${kind}` }, text),
    })),
    ...turn.calls.map((call, index) => ({ at: index, id: call[4], parent: call[5], node: toolCall(call, turn.ms) })),
  ];
  const parents = new Set(steps.map((step) => step.parent));
  for (const { id, parent, node } of steps.sort((a, b) => a.at - b.at)) {
    (nests.get(parent) ?? root).append(node);
    if (id && parents.has(id))
      node.after(nests.set(id, html("div", { class: "nested", role: "group", "aria-label": "Sub-agent" })).get(id));
  }
  const cut = turn.total > turn.calls.length || turn.messages.length >= data.limits.steps;
  return fill(root, {}, [
    cut &&
      notice(
        "neutral",
        `Only the first ${whole(turn.calls.length)} of ${whole(turn.total)} calls, and ${whole(turn.messages.length)} messages, are shown. task.json has them all.`,
      ),
    turn.reply &&
      !turn.messages.some(([, text]) => text.trim() === turn.reply.trim()) &&
      html("p", { class: "message" }, turn.reply),
    notice("error", turn.crash),
  ]);
}

function changes({ changes, changed, diff: [text, cut] }) {
  const tone = (line) => (/^(\+\+\+ |--- |@@|diff )/.test(line) ? "muted" : { "+": "added", "-": "deleted" }[line[0]]);
  return [
    changes.map(([path, kind]) => html("p", {}, badge(kind, kind), " ", html("code", {}, path))),
    text &&
      html(
        "pre",
        { class: "diff", tabindex: 0 },
        text
          .trimEnd()
          .split("\n")
          .map((line) => html("span", { class: tone(line) }, line)),
      ),
    (cut || changed > changes.length) &&
      notice("neutral", "Only the start of the changes is shown. changes.diff has the rest."),
  ];
}

function hostCommand([stage, command, code, output]) {
  const summary = html(
    "summary",
    {},
    dot(code === 0 ? "P" : "F"),
    html("b", {}, stage),
    html("code", {}, command),
    html("small", {}, `exit ${code ?? "none"}`),
  );
  return html("details", { class: "call", open: code !== 0 }, summary, block(output));
}

/** Moves this pane to another variant or repeat of its task. */
function pickers({ task, variant, repeat }, linkTo) {
  const go = ({ target: { value } }) =>
    (location.hash = linkTo(trialName(value, task.id, mostTelling(cellOf(task, value).letters))));
  const options = variantNames
    .filter((name) => cellOf(task, name))
    .map((name) => html("option", { value: name, selected: name === variant }, name));
  const repeats = [...cellOf(task, variant).letters].map((letter, index) =>
    html(
      "a",
      { href: linkTo(trialName(variant, task.id, index)), title: OUTCOMES[letter], "aria-current": index === repeat },
      dot(letter),
      String(index).padStart(2, "0"),
    ),
  );
  return html(
    "div",
    { class: "controls" },
    html("select", { "aria-label": "Variant", onchange: go }, options),
    html("nav", { class: "repeats", "aria-label": "Repeats" }, repeats),
  );
}

function pane(trial, linkTo) {
  const [
    status,
    score,
    seconds,
    cost,
    tokens,
    calls,
    model,
    isolation,
    reused,
    stopped,
    category,
    error,
    question,
    folder,
    phases,
    criteria,
    abridged,
  ] = trial.facts;
  const { record } = trial;
  const outcome = OUTCOMES[cellOf(trial.task, trial.variant).letters[trial.repeat]];
  const facts = [
    ["Status", badge(outcome, status ?? "did not run")],
    ["Score", score?.toFixed(2)],
    ["Time", status && duration(seconds * 1000)],
    ["Cost", cost !== null && dollars(cost)],
    ["Tokens", tokens !== null && whole(tokens)],
    ["Tool calls", calls > 0 && whole(calls)],
    ["Model", model],
    ["Isolation", isolation === "none" && badge("failed", isolation)],
    ["Stopped early", stopped],
    ["Reused from", reused],
  ].filter(([, value]) => value);
  const { transcripts, megabytes, text } = data.limits;
  return html(
    "article",
    { class: "card pane" },
    pickers(trial, linkTo),
    html(
      "dl",
      { class: "facts" },
      facts.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))),
    ),
    notice(outcome, [category, record?.error ?? error].filter(Boolean).join(": ")),
    notice("unscored", question && `The agent asked: ${question}`),
    part("Criteria", (record?.criteria ?? criteria).map(criterion)),
    part("Timeline", timeline(phases)),
    record && [
      part("Transcript", record.turns.map(transcript)),
      part("Changes", changes(record)),
      part("Commands", record.commands.map(hostCommand)),
    ],
    abridged &&
      !record &&
      notice(
        "neutral",
        `This page holds the ${whole(transcripts)} transcripts most worth reading, up to ${megabytes} MB. This trial's is in its task.json.`,
      ),
    status &&
      html(
        "p",
        { class: "source" },
        `Texts are cut to ${whole(text)} characters. The whole record is `,
        html("code", {}, `${folder}/task.json`),
      ),
  );
}

/** The baseline if this is not it, and there a repeat that ended differently if one did. */
function counterpart({ task, variant, repeat }) {
  const other =
    [data.baseline, ...variantNames, variant].find((name) => name !== variant && cellOf(task, name)) ?? variant;
  const mine = cellOf(task, variant).letters[repeat];
  const index = Math.max(cellOf(task, other).letters.indexOf(mine === "P" ? "F" : "P"), 0);
  return trialName(other, task.id, index);
}

async function trialView(names) {
  const trials = await Promise.all(names.map(findTrial));
  const back = html("a", { href: "#tasks" }, "← All tasks");
  if (trials.includes(null)) return [back, html("h1", {}, "This report has no such trial")];
  const [first] = trials;
  const other = counterpart(first);
  const toggle =
    names.length > 1
      ? html("a", { href: trialLink(first.name) }, "Show one trial")
      : other !== first.name && html("a", { href: trialLink(first.name, other) }, "Compare side by side");
  return [
    html("div", { class: "heading" }, back, toggle),
    html("h1", {}, first.task.id),
    html("p", { class: "muted" }, first.record?.description),
    html(
      "div",
      { class: "panes" },
      trials.map((trial, index) => pane(trial, (name) => trialLink(...names.with(index, name)))),
    ),
  ];
}
