"""The exact tool-call cap, for a CLI that runs a shell command before each tool."""

import json
from collections.abc import Mapping
from shlex import quote

GATE_HOOK = {"type": "command", "command": "sh ~/.gate/check"}


def gate_files(limit: int, refusal: Mapping[str, object], in_subagent: str) -> dict[str, str]:
    """What `GATE_HOOK` needs in the agent's home. It prints `refusal` once `limit` calls have run.

    `in_subagent` is a shell condition, with the hook's input on stdin, that holds for a call that does not count.
    """
    # Parallel calls run this together. An append is atomic, so a call's line number is its place in the queue.
    check = f"""\
{in_subagent} && exit 0
echo $$ >> ~/.gate/calls
place=$(grep -nx $$ ~/.gate/calls | tail -n 1)
[ "${{place%:*}}" -le {limit} ] || echo {quote(json.dumps(refusal))}
"""
    return {".gate/check": check, ".gate/calls": ""}
