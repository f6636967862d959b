"""Records `streams/` anew from the real CLIs: `python -m tests.reports.record_streams [NAME…]`.

Each CLI uses a skill, reads, is throttled, edits, runs a command that fails, and delegates if it can.
`NAME.jsonl` is its stream, and `NAME.json` holds what only the executor knew of the trial.
"""

import json
import re
import sys
import tempfile
from pathlib import Path

from coder_eval.testing import Call, Error, ModelServer, Reply, bash, read, skill, subagent, write
from tests.agents import agent_type
from tests.harnesses.real import Session
from tests.project import Project

STREAMS = Path(__file__).with_name("streams")
MODELS = {
    "claude-code": "claude-sonnet-4-6",
    "codex": "gpt-6.2-sol",
    "opencode": "anthropic/claude-sonnet-4-6",
    "pi": "anthropic/claude-sonnet-4-6",
    "gemini": "gemini-2.5-pro",
    "antigravity": "gemini-2.5-pro",
}
OLD = "-- newest first\nLIMIT 9;"
NEW = "LIMIT 10;"
REPLY = "## Fixed\n\nThe page now has **ten** rows:\n\n- `page.sql` had `LIMIT 9`\n- `notes.md` says why"


def edit(name, request):
    """The edit, in the CLI's own tool."""
    if name == "claude-code":
        return Call("Edit", {"file_path": "page.sql", "old_string": OLD, "new_string": NEW})
    if name == "opencode":
        return Call("edit", {"filePath": "page.sql", "oldString": OLD, "newString": NEW})
    if name == "pi":
        return Call("edit", {"path": "page.sql", "edits": [{"oldText": OLD, "newText": NEW}]})
    if name == "gemini":
        return Call("replace", {"file_path": "page.sql", "instruction": "Ten.", "old_string": OLD, "new_string": NEW})
    if name == "codex":
        lines = ["*** Update File: page.sql", "@@", *(f"-{line}" for line in OLD.split("\n")), f"+{NEW}"]
        patch = "\n".join(["*** Begin Patch", *lines, "*** End Patch"])
        if "exec" in request.tools:
            return Call("exec", f"text(await tools.apply_patch({json.dumps(patch)}))")
        return Call("apply_patch", patch)
    workspace = re.search(r"(?i)working directory(?: is)?:? `?(/[^\n`]*)", request.system + request.prompt)[1]
    labels = dict.fromkeys(("toolAction", "toolSummary", "Instruction", "Description"), "Ten rows")
    change = {"TargetContent": OLD, "ReplacementContent": NEW, "StartLine": 2, "EndLine": 3, "AllowMultiple": False}
    return Call("replace_file_content", {"TargetFile": f"{workspace}/page.sql", **labels, **change})


def script(name):
    errors = [Error(429, retry_after=2)]

    def answer(request):
        steps = [
            Reply("I will use the skill.", skill("sql")),
            Reply(read("page.sql"), thinking="The limit looks wrong."),
            edit(name, request),
            write("notes.md", "Pages have ten rows.\n"),
            bash(r"printf '\033[31m1 failed\033[0m, 13 passed\n'; exit 1"),
        ]
        if name != "pi":
            steps.append(subagent("Count the rows."))
        if name in ("claude-code", "antigravity"):
            # Their sub-agents work in the background, so the model is asked once more before the result arrives.
            steps.append("I am waiting for the count.")
        steps.append(REPLY)
        if request.replies() == 2 and errors:
            return errors.pop()
        return steps[min(request.replies(), len(steps) - 1)]

    return answer


def record(name, folder):
    project = Project.create(folder)
    project.write("plugin/skills/sql/SKILL.md", "---\nname: sql\ndescription: Fixes queries.\n---\nCheck limits.\n")
    project.write("plugin/skills/haiku/SKILL.md", "---\nname: haiku\ndescription: Writes a haiku.\n---\nCount.\n")
    agent = {"type": agent_type(name), "model": MODELS[name], "plugins": [{"path": "../plugin"}]}
    with ModelServer() as server:
        session = Session(project, server, agent)
        server.add("Count the rows.", [bash("wc -l page.sql"), bash("cat notes.md"), "There are ten."])
        session.task("fix", files={"page.sql": f"SELECT * FROM posts\n{OLD}\n"})
        server.add("[fix]", script(name))
        session.run(name)
    print(name, session.outcome.statuses, session.trial("fix")["error_message"])

    logs = session.outcome.run_dir / "default/fix/00"
    result = session.trial("fix")
    [turn] = result["iterations"]
    facts = {key: result[key] for key in ("agent_cwd", "changes", "skills_used")}
    facts |= {key: turn[key] for key in ("duration_seconds", "timing", "skills")}
    facts["diff"] = (logs / "changes.diff").read_text()
    (STREAMS / f"{name}.json").write_text(json.dumps(facts, indent=2) + "\n")
    stream = (logs / "stream-1.jsonl").read_text()
    (STREAMS / f"{name}.jsonl").write_text(re.sub(r"/[\w./-]*/\.tools/", "/opt/", stream))


if __name__ == "__main__":
    for chosen in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as temporary:
            record(chosen, Path(temporary))
