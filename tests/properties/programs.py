"""The agents, graders and model of the random projects.

The agent writes down all that it can see. A grader's score is a checksum of all that it can read, and the model's
answer is a checksum of all that it is sent. So whatever reaches any of them shows in the result.
"""

import re
import zlib

from coder_eval.testing import Call
from tests.executor.support import reply, says

AGENT = """\
{
  sed "s|$PWD|.|"; echo
  echo "$CODER_EVAL_MODEL $CODER_EVAL_SYSTEM_PROMPT"
  env | grep -E '^(APP_|TZ=)' | sort
  find -L . -type f ! -name seen.txt -exec grep -H '' {} + | sort
  skills=${SKILLS:-$CODER_EVAL_SKILLS}
  [ -z "$skills" ] || (cd "$skills" && grep -R '' . | sort)
  (cd "$PROJECT" && grep -R '' . | sort)
} >> seen.txt 2> /dev/null || true"""

_CALL = {"type": "tool_call", "id": "look", "name": "Bash", "parameters": {"command": "ls"}}
EVENTS = f"""\
{says(reply(usd=0.01), _CALL, {"type": "tool_result", "id": "look", "output": "seen.txt"})}
printf '{{"type": "text", "text": "I saw %s"}}\\n' "$(md5sum < seen.txt)"
"""
"""What a `command` agent prints when it has done its work."""

ACP_TURN = """\
import hashlib, subprocess

server = session["mcpServers"][0]
call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "get", "arguments": {"key": "A-1"}}}
mock = subprocess.run([server["command"], *server["args"]], input=json.dumps(call) + "\\n", stdout=-1, text=True)
subprocess.run(["sh", "-c", sys.argv[-1]], input=prompt + mock.stdout, text=True)
seen = Path("seen.txt").read_text()
messages[0]["content"] = seen
tool_names.append("tickets_get")
ask_model()
run("true")
say("I saw " + hashlib.md5(seen.encode()).hexdigest())
"""
"""What the fake ACP agent does with each prompt."""

_AS_SCORE = "md5sum | tr -d a-f | sed 's/^\\(......\\).*/0.\\1/'"

GRADER = f"""\
{{
  env | grep -E '^(APP_|TZ=)' | sort
  grep -R '' . | sort
  (cd "$TASK_DIR/../.." && grep -R '' . | sort)
  for argument; do
    if [ -d "$argument" ]; then (cd "$argument" && grep -R '' . | sort); else echo "$argument"; fi
  done
}} 2> /dev/null | {_AS_SCORE}
"""

VERIFIER = f"#!/bin/sh\ncat /tests/test.sh *.txt | {_AS_SCORE} > /logs/verifier/reward.txt\n"

HIDDEN_TEST = "import os\n\n\ndef test_work():\n    assert os.path.exists('seen.txt')\n"


def model(request):
    """Plays the judges and the simulated user."""
    checksum = zlib.crc32(f"{request.model} {request.system} {request.prompt}".encode())
    if "submit_verdict" in request.tools:
        return Call("submit_verdict", {"score": checksum % 10**6 / 10**6, "rationale": "A checksum."})
    if "submit_rulings" in request.tools:
        count = int(re.search(r'"minItems": ?(\d+)', request.raw_body.decode())[1])
        rulings = [
            {"statement": number, "evidence": str(checksum), "passed": bool(checksum >> number & 1)}
            for number in range(1, count + 1)
        ]
        return Call("submit_rulings", {"rulings": rulings})
    return f"Now do {checksum}."
