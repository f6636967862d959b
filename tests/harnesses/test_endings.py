"""One table takes each ending through each harness, and every harness must give the same status."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pytest

from coder_eval.testing import Call, Error, ModelServer, Reply, Tokens, bash
from tests.agents import SLOW_TO_START, agent_path
from tests.harnesses.fakes import MODEL, call, category, emit, new_project, result, usage
from tests.project import exhaustive, scripted, succeeds

# Each has a model of its own, since several provider errors in a row stop a model's queue.
MODELS = {
    "claude-code": "claude-sonnet-4-6",
    "codex": "gpt-6.2-sol",
    "opencode": "anthropic/claude-sonnet-4-6",
    "pi": "anthropic/claude-haiku-4-5",
    "gemini": "gemini-2.5-flash",
    "antigravity": "gemini-3.8-flash",
}
TOO_LONG = {
    "anthropic": "prompt is too long: 250000 tokens > 200000 maximum",
    "responses": "Your input exceeds the context window of this model.",
    "gemini": "The input token count (1250000) exceeds the maximum number of tokens allowed (1048576).",
}
OPTIONS = [{"label": label, "description": label} for label in ("Tabs", "Spaces")]
QUESTION = {"question": "Which?", "header": "Style", "options": OPTIONS}
ASKING = {
    "claude-code": Call("AskUserQuestion", {"questions": [QUESTION | {"multiSelect": False}]}),
    "codex": Call("request_user_input_async", {"questions": [{"title": "Which?"}]}),
    "opencode": Call("question", {"questions": [QUESTION]}),
    "pi": Call("ask_user", {"question": "Which?"}),
    "gemini": Call("ask_user", {"questions": [QUESTION | {"type": "choice"}]}),
}
WORK = "touch out.txt"
WAITS = {"turn_timeout": 30}
runs_are_over = threading.Event()


def stay_silent(harness, request):
    runs_are_over.wait()
    return "Too late."


def end(**fields):
    return emit({"type": "end", **fields})


def more_work(harness, request):
    return bash(f"touch {request.replies()}.txt")


def more_events(count):
    replies = [({"type": "reply", "id": str(n)}, call(n), result(n), usage(30)) for n in range(2, 2 + count)]
    return "; ".join(emit(*events) for events in replies)


@dataclass
class Row:
    """An agent does the task's work, and then its model answers with `then`. A `command` agent runs `command`."""

    status: str
    ending: str
    then: object
    command: str | None
    category: str | None = None
    limits: dict = field(default_factory=dict)
    most_requests: int | None = None
    also_without_gateway: bool = False


TABLE = {
    "asks": Row(
        "SUCCESS", "question", lambda harness, _: ASKING[harness], emit(call(2, "AskUserQuestion", question="Which?"))
    ),
    "refuses": Row(
        "SUCCESS", "refusal", Reply("No.", ending="refusal"), end(reason="refusal"), also_without_gateway=True
    ),
    "overflows": Row(
        "SUCCESS",
        "context_overflow",
        lambda _, request: Error(400, TOO_LONG[request.protocol]),
        end(error=TOO_LONG["anthropic"], status=400),
        also_without_gateway=True,
    ),
    "rambles": Row(
        "SUCCESS",
        "output_limit",
        Reply("And", ending="max_tokens"),
        end(reason="output_limit"),
        also_without_gateway=True,
    ),
    "dies": Row("SUCCESS", "crash", bash("kill -9 $PPID; sleep 600"), "kill -9 $$"),
    "turn-cap": Row("SUCCESS", "max_turns", more_work, more_events(4), limits={"max_turns": 3}, most_requests=4),
    "tool-cap": Row(
        "SUCCESS",
        "max_tool_calls",
        more_work,
        f"{more_events(4)} # $CODER_EVAL_MAX_TOOL_CALLS",
        limits={"max_tool_calls": 1},
    ),
    "token-budget": Row(
        "TOKEN_BUDGET_EXCEEDED",
        "token_budget",
        more_work,
        more_events(4),
        limits={"max_output_tokens": 75},
        most_requests=4,  # Each reply has 30 output tokens.
    ),
    "dollar-budget": Row(
        "COST_BUDGET_EXCEEDED", "cost_budget", more_work, more_events(4), limits={"max_usd": 0.00001}, most_requests=2
    ),
    "hangs": Row("TIMEOUT", "timeout", bash("sleep 600"), "sleep 600", limits=WAITS),
    "bad-key": Row("ERROR", "error", Error(401, "invalid API key"), end(error="No.", status=401), "agent_auth_error"),
    "outage": Row("ERROR", "error", Error(500, retry_after=0), end(error="No.", status=500), "agent_api_error"),
    "silence": Row("ERROR", "error", stay_silent, None, "agent_api_error", limits=WAITS, also_without_gateway=True),
    # A real CLI cannot be made to stall on demand.
    "stalls": Row("ERROR", "stall", None, f"{emit(call(2))}; exec sleep 600", "agent_stall", {"stall_timeout": 1}),
}


DECIDED_OUTSIDE_THE_PROGRAM = {"tool-cap", "token-budget", "dollar-budget", "hangs", "outage", "silence"}
"""The gateway or the clock ends these, in the same way for every program."""


def case(name, harness, way):
    if harness in SLOW_TO_START and (name in DECIDED_OUTSIDE_THE_PROGRAM or way == "direct"):
        return exhaustive(name, harness, way)
    return name, harness, way


def cases():
    for name, row in TABLE.items():
        if row.command:
            yield name, "command", "gateway"
        if row.then is None:
            continue
        for harness in ASKING if name == "asks" else MODELS:
            yield case(name, harness, "gateway")
            if row.also_without_gateway:
                yield case(name, harness, "direct")


def cue(name, harness, way):
    return f"Play {name} on {harness}, {way}."


def script(row, harness):
    def answer(request):
        if request.tools and not request.replies():
            return bash(WORK)
        return row.then(harness, request) if callable(row.then) else row.then

    return answer


def path_with_every_agent():
    folders = [folder for harness in MODELS for folder in agent_path(harness).split(os.pathsep)]
    own_folders = [folder for folder in folders if folder not in os.environ["PATH"].split(os.pathsep)]
    return os.pathsep.join([*own_folders, os.environ["PATH"]])


@pytest.fixture(scope="module")
def played(tmp_path_factory, request):
    projects = {way: new_project(tmp_path_factory) for way in ("gateway", "direct")}
    server = ModelServer()
    selected = [test for test in request.session.items if getattr(test, "function", None) is test_every_harness_agrees]
    for test in selected:
        name, harness, way = test.callspec.params.values()
        row = TABLE[name]
        agent = {"type": harness, "model": MODELS.get(harness)}
        if harness == "command":
            agent = scripted(f"{WORK}; {emit(call(1), result(1))}; {row.command}") | {"model": MODEL}
        prompt = cue(name, harness, way)
        server.add(prompt, script(row, harness))
        projects[way].task(f"{name}-{harness}", agent=agent, initial_prompt=prompt, run_limits=row.limits)

    with server, ThreadPoolExecutor() as pool:
        options = {"env": {**server.env, "PATH": path_with_every_agent()}, "timeout": 1200}
        gateway = pool.submit(projects["gateway"].run, "-j", 7, **options)
        direct = pool.submit(projects["direct"].run, "-j", 3, "--no-gateway", **options)
        try:
            runs = {"gateway": gateway.result(), "direct": direct.result()}
        finally:
            runs_are_over.set()
    return runs, server


@pytest.mark.parametrize(("name", "harness", "way"), list(cases()))
def test_every_harness_agrees(played, name, harness, way):
    runs, server = played
    row = TABLE[name]
    trial = runs[way].trial(f"{name}-{harness}")
    print(trial["error_message"], trial["iterations"][-1]["crash_reason"])

    ending = row.ending
    if (harness, way) == ("gemini", "direct") and name in ("refuses", "rambles"):
        ending = "completed"  # Its stream does not say why a reply ended.
    assert (*category(trial), trial["ending"]) == (row.status, row.category, ending)
    assert len(trial["iterations"]) == 1, "nothing is retried after a tool call"
    if harness == "command" or way == "direct" or name == "silence":
        return
    prompt = cue(name, harness, way)
    assert Tokens.of(trial["total_token_usage"]).output >= server.tokens(prompt).output
    if row.most_requests:
        assert len(server.requests(prompt)) <= row.most_requests


def test_a_crash_or_overflow_never_passes_a_task_that_doing_nothing_passes(project):
    harmless = succeeds("test ! -e harm.txt")
    judge = {"type": "llm_judge", "description": "Judged", "prompt": "Look.", "files": ["out.txt"]}
    endings = {"dies": "exit 1", "overflows": end(reason="context_overflow"), "refuses": end(reason="refusal")}
    for name, command in endings.items():
        agent = scripted(f"echo marzipan > out.txt; {command}")
        project.task(f"{name}-idle", harmless, agent=agent)
        project.task(f"{name}-needed", harmless, succeeds("test -e out.txt"), agent=agent)
    dies = scripted("echo marzipan > out.txt; exit 1")
    project.task("judged-idle", judge | {"prompt": "Is all well?"}, agent=dies)
    project.task("judged-needed", judge, agent=dies)
    project.task("served", agent=dies, pre_run=[{"command": "sleep 600 > /dev/null 2>&1 &"}])
    project.task("steps", harmless, agent=dies, steps=[{"prompt": "Go.", "success_criteria": [succeeds("ls out.txt")]}])

    def verdict(request):
        text = request.system + request.prompt
        return Call("submit_verdict", {"score": float("marzipan" in text or "all well" in text), "rationale": "Seen."})

    with ModelServer(verdict) as server:
        run = project.run(env=server.env)

    failed = {task for task, status in run.statuses.items() if status != "SUCCESS"}
    assert failed == {"dies-idle", "overflows-idle", "judged-idle"}
    for task in failed:
        trial = run.trial(task)
        assert (trial["final_status"], trial["weighted_score"]) == ("FAILURE", 0)
        assert "doing nothing passes" in trial["error_message"]
