"""The criteria on what the agent said, which tools it called in which order, and which files it created."""

from tests.criteria.helpers import agent, call, criterion, events, scores, starter, writes


def test_each_criterion_tells_what_happened_from_what_did_not(project):
    cases = [
        (1, criterion("reply_check", includes=["Done"], excludes=["sorry"], patterns=[{"pattern": r"\d files"}])),
        (0.5, criterion("reply_check", includes=["Done", "absent"])),
        (1, criterion("regex", pattern="^done", flags="i")),
        (0, criterion("regex", pattern="^done")),
        (0, criterion("regex", pattern="Done", match="not_contains")),
        (1, criterion("regex", pattern="e", match="count:2")),
        (0, criterion("regex", pattern="e", match="count:1")),
        (1, criterion("regex", pattern=r'"name":"Bash","input":\{"command":"make"\}[^]*"built"', target="trace")),
        (1, criterion("regex", pattern=r"^a\.txt\ndocs/b\.md\nnode_modules/c\.js$", target="files")),
        (1, criterion("regex", pattern=r"one\r\n", target={"source": "file", "path": "a.txt"})),
        (0, criterion("regex", pattern="x", match="not_contains", target={"source": "file", "path": "none.txt"})),
        (1, criterion("tool_used", tool="Bash", min=2, max=2)),
        (0, criterion("tool_used", tool="Bash", min=3)),
        (1, criterion("tool_used", tool="Bash", input_match='"command":"make test"', max=1)),
        (0, criterion("tool_used", tool="Read", min=0, max=0)),
        (1, criterion("tool_order", before="Bash", after="Read")),
        (0, criterion("tool_order", before={"tool": "Bash", "input_match": "test"}, after="Read")),
        (0, criterion("tool_order", before="Bash", after="Write")),
        (1, criterion("file_created", path="**/*.md")),
        (0, criterion("file_created", path="*.md")),
        (0, criterion("file_created", path="docs")),
        (1, criterion("file_created", path="old.txt", exists=False)),
    ]
    calls = events(
        call("Bash", command="make", output="built"),
        call("Read", file_path="a.txt"),
        call("Bash", command="make test", status="error"),
    )
    files = writes({"a.txt": "one\r\n", "docs/b.md": "", "node_modules/c.js": "", "old.txt": "changed"})
    criteria = [each for _, each in cases]
    project.task("t", *criteria, agent=agent(calls, files, "echo Done: 3 files"), sandbox=starter({"old.txt": ""}))

    run = project.run()

    assert list(zip(scores(run, "t"), criteria, strict=True)) == cases


def test_mistakes_are_found_before_a_run(project):
    mistakes = {
        "not a valid JavaScript regular expression": criterion("regex", pattern="(?i)done"),
        "are not JavaScript's flags": criterion("regex", pattern="x", flags="x"),
        "is not a kind of match": criterion("regex", pattern="x", match="count:some"),
        "not a part of the trial": criterion("regex", pattern="x", target={"source": "file", "path": "../x"}),
        "set `min: 0` too": criterion("tool_used", tool="Bash", max=0),
        "narrow `after`": criterion("tool_order", before="Bash", after="Bash"),
        "nothing is expected of `a.b`": criterion("mock_input", tool="mcp__s__t", expect={"a": {"b": None}}),
    }
    project.task("t", *mistakes.values())

    outcome = project.cli("plan", "tasks")

    assert outcome.code == 2
    assert [message for message in mistakes if message not in outcome.stderr] == []
