// What a trial changed, and the commands that ran before and after it.

const DIFF_LINE_CLASSES = { "+": "added", "-": "deleted" };

/** Says what the page leaves out, and where it is. */
const cutNotice = (what, place = "task.json") => html("p", { class: "cut" }, `… ${what} in ${place}`);

/** diffs.py has taken out the files' headers, so a line's first character says what it is. */
function diffLine(line) {
  if (!/^[-+ ]/.test(line)) return html("span", { class: "muted" }, line);
  return html("span", { class: DIFF_LINE_CLASSES[line[0]] }, html("i", {}, line[0]), line.slice(1));
}

function diffBlock(text) {
  if (!text) return null;
  return html("pre", { class: "diff", tabindex: 0 }, text.split("\n").map(diffLine));
}

function changedFile(path, kind, diff) {
  const title = html("p", {}, kind && badge(kind, kind), " ", html("code", {}, path));
  return html("div", { class: "file" }, title, diffBlock(diff));
}

function fileChanges(record, summary) {
  const kinds = new Map(record.changes);
  const diffs = new Map(record.diffs);
  const paths = new Set([...kinds.keys(), ...diffs.keys()]);
  const parts = [...paths].map((path) => changedFile(path, kinds.get(path), diffs.get(path)));

  // After a fault, the workspace may never have been compared.
  const wasCompared = summary.status !== "ERROR" && record.turns.length > 0;
  if (!parts.length && wasCompared) parts.push(html("p", { class: "muted" }, "No files changed in the workspace."));
  if (record.totalChanges > kinds.size) {
    parts.push(cutNotice(counted(record.totalChanges - kinds.size, "more changed file")));
  }
  if (record.missingDiffBytes) parts.push(cutNotice(counted(record.missingDiffBytes, "more byte"), "changes.diff"));
  if (record.ignoredChanges) parts.push(cutNotice(`${counted(record.ignoredChanges, "change")} to ignored paths`));
  return parts;
}

/** A pre_run or post_run command. */
function stageCommand([stage, command, exitCode, output]) {
  const succeeded = exitCode === 0;
  const summary = html(
    "summary",
    {},
    dot(succeeded ? "P" : "F"),
    html("b", {}, stage),
    html("code", {}, command),
    html("small", {}, `exit ${exitCode ?? "none"}`),
  );
  return html("details", { class: "call", open: !succeeded }, summary, preformatted(command), terminalOutput(output));
}

function changeSections({ summary, record }) {
  if (!record) return [];
  const changes = titled("Changes", fileChanges(record, summary));
  const commands = titled("Commands", record.commands.map(stageCommand));
  return [changes, commands].filter(Boolean);
}
