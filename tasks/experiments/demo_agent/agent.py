"""A scripted agent: no model is behind it. It makes prepared edits, runs the tests, and prints canonical events."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

# For each task, by the file that marks it: a first edit that satisfies the visible tests, and then a second thought.
# An edit is (file, old text, new text). With no old text, it writes the whole file.
EDITS = {
    "slots.py": [
        ("slots.py", "in spans:", "in sorted(spans):"),
        ("slots.py", "[0], end)", "[0], max(merged[-1][1], end))"),
    ],
    "cache.py": [
        ("cache.py", "return default\n", "return default\n        self._entries[key] = self._entries.pop(key)\n"),
        ("cache.py", "        if len(", "        self._entries.pop(key, None)\n        if len("),
    ],
    "bill.py": [
        (
            "bill.py",
            "[round(cents / people)] * people",
            "[cents // people + cents % people * (n == 0) for n in range(people)]",
        ),
        ("bill.py", "cents % people * (n == 0)", "(n < cents % people)"),
    ],
    "wordcount.py": [
        ("wordcount.py", "    options = ", '    parser.add_argument("--top", type=int)\n    options = '),
        ("wordcount.py", "in rows:", "in rows[: options.top]:"),
        (
            "wordcount.py",
            "    words = ",
            "    if options.top is not None and options.top < 1:\n"
            '        parser.error("--top is below 1")\n    words = ',
        ),
    ],
    "durations.py": [
        ("durations.py", r'r"(\d+)([hms])"', r'r"(\d+[hms])+"'),
        (
            "durations.py",
            "int(match[1]) * SECONDS[match[2]]",
            r'sum(int(n) * SECONDS[u] for n, u in re.findall(r"(\d+)(.)", text))',
        ),
        ("durations.py", r'r"(\d+[hms])+"', r'r"(?=.)(\d+h)?(\d+m)?(\d+s)?"'),
    ],
    "orders.py": [
        (
            "orders.py",
            "order_ids.count(order_id) > 1 and order_id not in found",
            "order_id not in found and order_ids.count(order_id) > 1",
        ),
        (
            "orders.py",
            "",
            "from collections import Counter\n\n\n"
            "def duplicates(ids):\n    return [i for i, n in Counter(ids).items() if n > 1]\n",
        ),
    ],
    "shipping.py": [
        (
            "shipping.py",
            "",
            """RATES = {"domestic": (400, 100, 500), "europe": (900, 250, 500), "overseas": (1500, 300, 250)}


def quote(zone, grams):
    if grams <= 0:
        raise ValueError("a parcel must weigh something")
    base, price, step = RATES[zone]
    return base + price * -(-grams // step)
""",
        ),
    ],
    # Neither agent has the skill that states the team's rules, so both get this wrong.
    "database.py": [
        ("migrations/0002_add_last_login.sql", "", "ALTER TABLE users ADD COLUMN last_login TIMESTAMP;\n"),
    ],
}

ids = map(str, itertools.count())


def emit(kind, **fields):
    print(json.dumps({"type": kind, **fields}), flush=True)


def call(name, action, **parameters):
    """Reports a tool call around `action`, which returns its output and whether it went well."""
    call_id = next(ids)
    emit("reply", id=call_id)
    emit("tool_call", id=call_id, name=name, parameters=parameters)
    output, fine = action()
    emit("tool_result", id=call_id, output=output, error=not fine)
    return fine


def read(file):
    call("Read", lambda: (Path(file).read_text(), True), file_path=file)


def edit(file, old, new):
    def apply():
        Path(file).write_text(Path(file).read_text().replace(old, new) if old else new)
        return f"Changed {file}", True

    if old:
        call("Edit", apply, file_path=file, old_string=old, new_string=new)
    else:
        call("Write", apply, file_path=file, content=new)


def tests_pass():
    def run():
        done = subprocess.run([sys.executable, "-B", "-m", "unittest"], capture_output=True, text=True)
        return done.stderr, done.returncode == 0

    return call("Bash", run, command="python3 -m unittest")


def main(manner):
    emit("start", model="scripted")
    marker = next((name for name in EDITS if Path(name).exists()), None)
    if not marker:
        sys.exit("this scripted agent knows only the example tasks")
    read(marker)
    edits = iter(EDITS[marker])
    for change in edits:
        edit(*change)
        if tests_pass():
            break
    if manner == "careful":
        emit("text", text="The tests pass. Is that all that was asked?")
        read(marker)
        for change in edits:
            edit(*change)
    emit("reply", id="last")
    emit("text", text="Done.")
    emit("end")


main(sys.argv[1])
