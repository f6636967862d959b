// Two trials' transcripts side by side, aligned by their calls.

/** Aligning takes time and memory for each pair of calls, so longer transcripts are paired by position. */
const MOST_CALL_PAIRS = 4_000_000;
/** A model words these anew each time, so they do not make two calls differ. */
const WORDING_PARAMETERS = ["description", "instruction"];
const SIDE_LETTERS = ["A", "B"];

/**
 * The trial to compare this one with, or null. A failure gets a pass and a pass a failure, wherever there is one.
 * The baseline is tried first, and the trial's own variant last.
 */
function counterpart({ task, variant, repeat, summary }) {
  const others = [data.baseline, ...variantNames].filter((name) => name !== variant);
  const variants = [...others, variant].filter((name) => cellOf(task, name));
  for (const wanted of summary.outcome === "passed" ? "FPUA" : "PFUA") {
    for (const name of variants) {
      const letters = [...cellOf(task, name).letters];
      const found = letters.findIndex((letter, index) => letter === wanted && (name !== variant || index !== repeat));
      if (found >= 0) return trialName(name, task.id, found);
    }
  }
  return null;
}

function callSignature({ name, parameters, edits }) {
  const kept = parameters.filter(([key]) => !WORDING_PARAMETERS.includes(key));
  kept.sort(([a], [b]) => (a < b ? -1 : 1));
  // Each trial has its own copy of a skill, under another path, so a skill's file is known by the end of its path.
  return JSON.stringify([name, kept, edits]).replace(/[^\s"]+(?=\/skills\/)/g, "");
}

/** Divides a conversation at its calls. Each piece has a `call`, the `lead` up to it, and its own `nodes`. */
function piecesOf(record) {
  const pieces = [];
  let lead = [];
  for (const { call, nodes } of conversation(record)) {
    if (call) {
      pieces.push({ call, signature: callSignature(call), lead, nodes });
      lead = [];
    } else {
      lead.push(...nodes);
    }
  }
  const opening = (pieces[0]?.lead ?? lead).splice(0);
  return { opening, pieces, tail: lead };
}

/** How well two calls go together. Calls of different tools never share a row. */
function likeness(left, right) {
  if (left.call.name !== right.call.name) return 0;
  if (left.signature === right.signature) return 4;
  return left.call.subject === right.call.subject ? 2 : 1;
}

/** Pairs of a left and a right piece, either of which may be missing (Needleman and Wunsch, with free gaps). */
function align(left, right) {
  if (left.length * right.length > MOST_CALL_PAIRS) {
    const length = Math.max(left.length, right.length);
    return Array.from({ length }, (_, index) => [left[index], right[index]]);
  }
  // best[i][j] is the highest total likeness of the pieces from i and from j on.
  const best = Array.from({ length: left.length + 1 }, () => new Uint32Array(right.length + 1));
  for (let i = left.length - 1; i >= 0; i--) {
    for (let j = right.length - 1; j >= 0; j--) {
      best[i][j] = Math.max(best[i + 1][j], best[i][j + 1], best[i + 1][j + 1] + likeness(left[i], right[j]));
    }
  }

  const pairs = [];
  let i = 0;
  let j = 0;
  while (i < left.length && j < right.length) {
    const score = likeness(left[i], right[j]);
    if (score > 0 && best[i][j] === best[i + 1][j + 1] + score) {
      pairs.push([left[i++], right[j++]]);
    } else if (best[i][j] === best[i + 1][j]) {
      pairs.push([left[i++], null]);
    } else {
      pairs.push([null, right[j++]]);
    }
  }
  for (const piece of left.slice(i)) pairs.push([piece, null]);
  for (const piece of right.slice(j)) pairs.push([null, piece]);
  return pairs;
}

/** How the two calls differ, or null if they do not. */
function difference(left, right) {
  if (!right) return `only A calls ${left.call.name}`;
  if (!left) return `only B calls ${right.call.name}`;
  if (left.signature !== right.signature) return "the calls differ";
  if (left.call.status !== right.call.status) return "the same call ends differently";
  return null;
}

const sideMark = (index) => html("b", { class: `side-mark side-${index}` }, SIDE_LETTERS[index]);

function alignedRow(sides, differs = false) {
  if (!sides.some((nodes) => nodes?.length)) return null;
  const cells = sides.map((nodes, index) => {
    const content = nodes?.length > 0 && [sideMark(index), html("div", {}, nodes)];
    return html("div", { class: "side" }, content);
  });
  return html("div", { class: differs ? "pair differs" : "pair" }, cells);
}

/** The rows of the two transcripts, and the mark of their first difference if they have one. */
function alignedTranscripts(records) {
  const [left, right] = records.map(piecesOf);
  // The prompts stand side by side, even if the first calls do not.
  const rows = [alignedRow([left.opening, right.opening])];
  let parting = null;
  align(left.pieces, right.pieces).forEach((pair, index) => {
    const how = difference(...pair);
    rows.push(alignedRow(pair.map((piece) => piece?.lead)));
    if (how && !parting) {
      const when = index === 0 ? "at the first call" : `after ${counted(index, "matching call")}`;
      parting = html("p", { class: "divider parting", tabindex: -1 }, `They first differ here, ${when}: ${how}`);
      rows.push(parting);
    }
    rows.push(alignedRow(pair.map((piece) => piece?.nodes), Boolean(how)));
  });
  rows.push(alignedRow([left.tail, right.tail]));
  return { rows, parting };
}

function partingButton(parting) {
  function jump() {
    parting.scrollIntoView({ block: "center" });
    parting.focus();
  }
  return html("button", { type: "button", onclick: jump }, "Go to the first difference");
}

function sideName({ variant, repeat, summary }, index) {
  return html("span", {}, sideMark(index), `${variant} ${repeatName(repeat)}`, statusBadge(summary));
}

/** `paneOf(index)` draws the facts and the criteria of one of the trials. */
function comparisonView(trials, paneOf) {
  const legend = html("div", { class: "sides" }, trials.map(sideName));
  const parts = [legend, html("div", { class: "panes" }, paneOf(0), paneOf(1))];

  const records = trials.map((trial) => trial.record);
  let rows = [];
  if (records.every((record) => record?.turns.length)) {
    const aligned = alignedTranscripts(records);
    rows = aligned.rows;
    const note = html("span", { class: "muted" }, "The calls that are shown are the same in both.");
    legend.append(aligned.parting ? partingButton(aligned.parting) : note);
  } else {
    rows = [alignedRow(records.map((record) => record && conversation(record).flatMap((step) => step.nodes)))];
  }
  if (rows.some(Boolean)) {
    const heads = html("div", { class: "pair heads" }, trials.map(sideName));
    parts.push(html("section", { class: "card aligned" }, html("h3", {}, "Transcripts"), heads, rows));
  }

  const changes = alignedRow(trials.map(changeSections));
  parts.push(changes && html("section", { class: "card outcomes" }, changes));
  return parts;
}
