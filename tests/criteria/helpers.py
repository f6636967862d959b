"""Tasks whose agent leaves given files and tool calls, so that many cases can share one run."""

import json
import shlex

from tests.project import scripted


def criterion(kind, **keys):
    return {"type": kind, "description": kind, **keys}


def call(tool, status="success", output="", parent=None, **parameters):
    return {"tool": tool, "params": parameters, "status": status, "output": output, "parent": parent}


def events(*calls):
    """Shell text that prints the canonical events of these calls."""
    lines = []
    for number, each in enumerate(calls):
        started = {"id": f"c{number}", "name": each["tool"], "parameters": each["params"], "parent": each.get("parent")}
        lines.append({"type": "tool_call", **started})
        if each["status"]:
            ended = {"id": f"c{number}", "error": each["status"] == "error", "output": each.get("output", "")}
            lines.append({"type": "tool_result", **ended})
    return "\n".join(f"printf '%s\\n' {shlex.quote(json.dumps(line))}" for line in lines) or "true"


def writes(files):
    """Shell text that writes these files byte for byte."""
    lines = []
    for path, content in files.items():
        escaped = "".join(f"\\{byte:03o}" for byte in (content.encode() if isinstance(content, str) else content))
        lines.append(f"mkdir -p \"$(dirname {shlex.quote(path)})\"; printf '{escaped}' > {shlex.quote(path)}")
    return "\n".join(lines) or "true"


def agent(*scripts):
    return scripted("\n".join(scripts))


def starter(files):
    entries = [{"path": path, "content": content} for path, content in files.items()]
    return {"template_sources": [{"type": "starter_files", "files": entries}]}


def results(run, task):
    return run.trial(task)["success_criteria_results"]


def scores(run, task):
    return [result["score"] for result in results(run, task)]


def stored_text(run):
    """All that a run wrote, apart from the kept workspaces and the plan."""
    files = (path for path in run.run_dir.rglob("*") if path.is_file() and "artifacts" not in path.parts)
    return "\n".join(path.read_text(errors="replace") for path in files) + run.stdout + run.stderr
