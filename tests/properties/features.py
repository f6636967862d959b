"""What a random task can have, and the edits that each feature allows.

To cover a new feature, add a function with `@feature`. It changes one task, and registers its edits, each with how far
it may reach. A feature that makes a trial several times slower gets `@slow_feature`.
"""

import os
import shlex
from functools import partial

from tests.containers import FULL
from tests.project import REPO, succeeds
from tests.properties.model import Reach
from tests.properties.programs import ACP_TURN, GRADER, HIDDEN_TEST, VERIFIER

KIT = "kits/deploy"
"""A folder that serves as a template, as a plugin, or as both."""

SKILL = "---\nname: {0}\ndescription: How to {0}.\n---\nSteps.\n"

FEATURES = []
SLOW_FEATURES = []


def feature(function):
    FEATURES.append(function)
    return function


def slow_feature(function):
    SLOW_FEATURES.append(function)
    return function


def checksum(*arguments, **keys):
    command = " ".join(['sh "$TASK_DIR/check.sh"', *arguments])
    return succeeds(command, **{"score_from_stdout": True, "pass_threshold": 0.1, **keys})


def extend(mapping, key, text="x"):
    """An edit that adds to a file, a variable or a key."""

    def apply():
        mapping[key] += text

    return apply


def assign(mapping, key, value):
    return partial(mapping.__setitem__, key, value)


def add_file(suite, task, path, reach):
    """Adds a file that can be edited, and beside which another can appear or vanish."""
    stem = path.removesuffix(".txt")
    suite.files[path] = f"{os.path.basename(stem)} of {task.name}\n"
    suite.files[f"{stem}-old.txt"] = "old\n"
    task.can_edit(f"edit {path}", extend(suite.files, path), reach)
    task.can_edit(f"add a file beside {path}", assign(suite.files, f"{stem}-new.txt", "new\n"), reach)
    task.can_edit(f"remove a file beside {path}", partial(suite.files.pop, f"{stem}-old.txt"), reach)


def add_variable(suite, task, rng, purpose, reach):
    name = f"APP_{task.name}_{purpose}".upper()
    place = rng.choice([suite.variables, suite.dotenv])
    place[name] = purpose
    task.can_edit(f"change ${name}", extend(place, name), reach)
    return name


@feature
def shared_template(suite, task, rng):
    task.add_to_sandbox("template_sources", {"type": "template_dir", "path": f"../../{KIT}"})


@feature
def shared_plugin(suite, task, rng):
    task.keys["agent"]["plugins"] = [{"path": f"../../{KIT}"}]


@feature
def own_template(suite, task, rng):
    task.add_to_sandbox("template_sources", {"type": "template_dir", "path": "workspace"})
    add_file(suite, task, f"{task.folder}/workspace/start.txt", Reach.AGENT)


@feature
def prepare(suite, task, rng):
    name = add_variable(suite, task, rng, "prepared", Reach.AGENT)
    install = {"command": f'mkdir node_modules; echo "${name}" > node_modules/installed.txt', "inputs": ["*.lock"]}
    build = {"command": "grep -R '' . | grep -v '^./built.txt' | sort | md5sum > built.txt"}
    task.add_to_sandbox("prepare", install)
    task.add_to_sandbox("prepare", build)
    task.can_edit("a command of prepare", extend(build, "command", "; echo more >> built.txt"), Reach.AGENT)


@feature
def dataset(suite, task, rng):
    rows = [{"id": "one", "ask": "Add.", "answer": "sum"}, {"id": "two", "ask": "Halve.", "answer": "half"}]
    task.keys["dataset"] = {"rows": rows}
    task.keys["initial_prompt"] += " ${row.ask}"
    task.append("success_criteria", checksum("${row.answer}"))
    if rng.random() < 0.5:
        files = [{"path": "row.txt", "content": "${row.id}\n"}]
        task.add_to_sandbox("template_sources", {"type": "starter_files", "files": files})
    task.can_edit("a row's question", extend(rows[0], "ask"), Reach.AGENT)
    task.can_edit("a row's answer", extend(rows[1], "answer"), Reach.GRADING)


@feature
def steps(suite, task, rng):
    step = {"prompt": "Go on."}
    task.keys["steps"] = [step, {"prompt": "Finish."}]
    task.can_edit("a step's prompt", extend(step, "prompt"), Reach.AGENT)
    if rng.random() < 0.5:
        criterion = checksum()
        step["success_criteria"] = [criterion]
        task.reruns_to_regrade = True
        task.can_edit("a step's criterion", extend(criterion, "command", " step"), Reach.AGENT)


@feature
def agent_variables(suite, task, rng):
    task.add_to_sandbox("env_passthrough", add_variable(suite, task, rng, "passed", Reach.AGENT))
    task.make_agent_run(f'echo "${add_variable(suite, task, rng, "named", Reach.AGENT)}"')


@feature
def grading_variables(suite, task, rng):
    task.add_to_grading("env_passthrough", add_variable(suite, task, rng, "granted", Reach.GRADING))
    name = add_variable(suite, task, rng, "expected", Reach.GRADING)
    task.append("success_criteria", checksum(f'"${name}"'))


@feature
def agent_grant(suite, task, rng):
    folder = f"corpus/{task.name}"
    task.add_to_sandbox("readable", f"../../{folder}")
    task.make_agent_run(f'cat "$PROJECT/{folder}"/*')
    add_file(suite, task, f"{folder}/text.txt", Reach.AGENT)


@feature
def grading_grant(suite, task, rng):
    folder = f"answers/{task.name}"
    task.add_to_grading("readable", f"../../{folder}")
    add_file(suite, task, f"{folder}/answer.txt", Reach.GRADING)

    withdrawn = f"answers/{task.name}-draft"
    suite.files[f"{withdrawn}/answer.txt"] = "A draft.\n"
    task.add_to_grading("readable", f"../../{withdrawn}")
    task.can_edit("withdraw a grant", task.keys["sandbox"]["grading"]["readable"].pop, Reach.GRADING)


@feature
def named_helper(suite, task, rng):
    folder = f"tools/{task.name}"
    suite.files[f"{folder}/check.sh"] = GRADER
    command = f'sh "$TASK_DIR/../../{folder}/check.sh"'
    task.append("success_criteria", checksum() | {"command": command})
    add_file(suite, task, f"{folder}/table.txt", Reach.GRADING)


@feature
def reference(suite, task, rng):
    folder = f"solutions/{task.name}"
    task.keys["reference"] = {"directory": f"../../{folder}"}
    task.append("success_criteria", checksum('"$REFERENCE_DIR"'))
    add_file(suite, task, f"{folder}/solution.txt", Reach.GRADING)


@feature
def pre_run(suite, task, rng):
    suite.files[f"{task.folder}/setup/seed.sh"] = 'cat "$(dirname "$0")"/*.txt > seeded.txt; echo "$@" >> seeded.txt\n'
    name = add_variable(suite, task, rng, "seed", Reach.AGENT)
    item = {"command": f'sh "$TASK_DIR/setup/seed.sh" "${name}"'}
    task.append("pre_run", item)
    task.can_edit("pre_run's command", extend(item, "command", " more"), Reach.AGENT)
    add_file(suite, task, f"{task.folder}/setup/seed.txt", Reach.AGENT)


@feature
def post_run(suite, task, rng):
    item = {"command": rng.choice(["echo tidied >> seen.txt", "mv seen.txt archived.txt", "cp seen.txt copy.txt"])}
    task.append("post_run", item)
    task.can_edit("post_run's command", extend(item, "command", "; echo more > post.txt"), Reach.GRADING)


@feature
def ordinary_secret(suite, task, rng):
    """The agent writes the password, which is also a word, in a file and in a file's name."""
    word = f"postgres{task.name}"
    name = f"{task.name.upper()}_PASSWORD"
    suite.dotenv[name] = word
    task.make_agent_run(f'echo "${name}" | tee "${name}.conf"')
    task.can_edit(f"change ${name}", extend(suite.dotenv, name), Reach.AGENT)


@feature
def writing_grader(suite, task, rng):
    """Later criteria read what this one wrote, and a second grading would find it there already."""
    command = rng.choice(["echo graded >> seen.txt", "mkdir cache && echo cached > cache/run", "mv seen.txt moved.txt"])
    criterion = succeeds(command)
    task.keys["success_criteria"].insert(0, criterion)
    task.can_edit("what a grader writes", extend(criterion, "command", "; echo more > more.txt"), Reach.GRADING)


@feature
def instructions(suite, task, rng):
    files = [{"path": "docs/CLAUDE.md", "content": "The repository's own.\n"}]
    task.add_to_sandbox("template_sources", {"type": "starter_files", "files": files})
    path = f"drafts/{task.name}.md"
    suite.files[path] = "A draft.\n"
    task.keys["agent"]["instructions"] = f"../../{path}"
    if rng.random() < 0.5:
        task.can_edit("the instructions' text", extend(suite.files, path), Reach.AGENT, is_under_test=True)
    else:
        value = rng.choice(["none", "repository"])
        task.can_edit("which instructions", assign(task.keys["agent"], "instructions", value), Reach.AGENT)


@feature
def allowed_hosts(suite, task, rng):
    """The hosts are never asked for, so an edit shows only in what is run again."""
    sandbox = task.keys["sandbox"]
    sandbox["network"] = {"allow": ["registry.invalid"]}
    sandbox.setdefault("grading", {})["network"] = {"allow": []}
    for keys, reach in ((sandbox, Reach.AGENT), (sandbox["grading"], Reach.GRADING)):
        add_host = partial(keys["network"]["allow"].append, "*.mirror.invalid")
        task.can_edit(f"allow a host for {reach.name}", add_host, reach, is_visible=False)


@feature
def own_plugin(suite, task, rng):
    path = f"plugins/{task.name}/skills/review-{task.name}/SKILL.md"
    suite.files[path] = SKILL.format(f"review-{task.name}")
    task.keys["agent"].setdefault("plugins", []).append({"path": f"../../plugins/{task.name}"})
    task.can_edit("its own skill", extend(suite.files, path), Reach.AGENT, is_under_test=True)


@feature
def system_prompt_file(suite, task, rng):
    path = f"prompts/{task.name}.md"
    suite.files[path] = "Be exact.\n"
    task.keys["agent"]["system_prompt_file"] = f"../../{path}"
    task.can_edit("the system prompt's file", extend(suite.files, path), Reach.AGENT, is_under_test=True)


@feature
def judge(suite, task, rng):
    criterion = {"type": "llm_judge", "description": "Good", "prompt": "Is it good?", "pass_threshold": 0.1}
    criterion["include_agent_output"] = rng.random() < 0.5
    criterion["include_tool_calls"] = rng.random() < 0.5
    task.append("success_criteria", criterion)
    task.can_edit("the judge's rubric", extend(criterion, "prompt"), Reach.GRADING)
    task.can_edit("the judge's model", assign(criterion, "model", "gpt-5.5"), Reach.GRADING)
    task.can_edit("the judge's weight", assign(criterion, "weight", 2), Reach.GRADING)

    path = f"{task.folder}/rubric.md"
    suite.files[path] = "What is good.\n"
    criterion["files"] = ["$TASK_DIR/rubric.md"]
    task.can_edit("a file that the judge is shown", extend(suite.files, path), Reach.GRADING)


@feature
def checklist(suite, task, rng):
    statements = ["It is short", "It is clear"]
    task.append("success_criteria", {"type": "checklist_judge", "description": "Useful", "statements": statements})
    task.can_edit("a statement", extend(statements, 0), Reach.GRADING)
    task.can_edit("a new statement", partial(statements.append, "It is kind"), Reach.GRADING)


@feature
def simulated_user(suite, task, rng):
    if "steps" in task.keys:
        return
    simulation = {"enabled": True, "persona": "A tester.", "goal": "Get it done.", "max_turns": 2}
    task.keys["simulation"] = simulation
    task.can_edit("the user's goal", extend(simulation, "goal"), Reach.AGENT)
    task.can_edit("the user's model", assign(simulation, "model", "gpt-5.5"), Reach.AGENT)
    task.can_edit("the description that the user sees", extend(task.keys, "description"), Reach.AGENT)
    if rng.random() < 0.5:
        simulation |= {"check_criteria": "every_turn", "stop_on_criteria_pass": True}
        task.reruns_to_regrade = True


@feature
def reply_and_calls(suite, task, rng):
    """These criteria read the transcript, which a regrade takes from the stored result."""
    reply = {"type": "reply_check", "description": "Says what it saw", "includes": ["I saw"]}
    call = {"type": "tool_used", "description": "Uses the shell", "tool": "Bash"}
    task.append("success_criteria", reply)
    task.append("success_criteria", call)
    task.can_edit("what the reply must say", extend(reply["includes"], 0), Reach.GRADING)
    task.can_edit("the tool to use", assign(call, "tool", "Write"), Reach.GRADING)


@feature
def limits(suite, task, rng):
    """No trial reaches them, so an edit shows only in what is run again."""
    keys = task.keys["run_limits"] = {"turn_timeout": 500}
    task.can_edit("a limit", assign(keys, "turn_timeout", 600), Reach.AGENT, is_visible=False)
    task.can_edit("the expected calls", assign(keys, "expected_tool_calls", 5), Reach.GRADING, is_visible=False)


@slow_feature
def acp_agent_with_mocks(suite, task, rng):
    """The fake agent runs the same script as the others, asks the model once and calls the mock."""
    tool = {"reply": "It is {{file:{input.key}.txt}}"}
    fixtures = {"A-1.txt": "open"}
    agent = task.keys["agent"]
    agent["type"] = "acp"
    agent["model"] = "openai/gpt-5.5"
    agent["mcp_mocks"] = {"tickets": {"tools": {"get": tool}, "fixtures": fixtures}}
    agent["env"] = {"APP_SETTING": "set", "CODER_EVAL_MODEL": "${CODER_EVAL_MODEL}"}
    agent["env"] |= {"CODER_EVAL_SYSTEM_PROMPT": "${CODER_EVAL_SYSTEM_PROMPT}", "SKILLS": "${HOME}/.agents/skills"}
    agent["files"] = {
        "agent.py": (REPO / "tests/harnesses/acp_agent.py").read_text(),
        "on_prompt.py": ACP_TURN,
    }
    task.launch = lambda script: f"python3 ~/agent.py {shlex.quote(script)}"
    task.can_edit("a mock's reply", extend(tool, "reply"), Reach.AGENT)
    task.can_edit("a mock's fixture", extend(fixtures, "A-1.txt"), Reach.AGENT)
    task.can_edit("the agent's own variable", extend(agent["env"], "APP_SETTING"), Reach.AGENT)


@slow_feature
def hidden_tests(suite, task, rng):
    path = f"{task.folder}/hidden/test_work.py"
    suite.files[path] = HIDDEN_TEST
    hidden = {"test_work.py": "$TASK_DIR/hidden/test_work.py"}
    task.keys["success_criteria"].insert(0, {"type": "tests", "description": "It works", "hidden": hidden})
    failing = "\n\ndef test_more():\n    assert False\n"
    task.can_edit("a hidden test", extend(suite.files, path, failing), Reach.GRADING, is_visible=False)
    # A test that the task's reference fails would not count.
    suite.files[f"solutions/{task.name}/seen.txt"] = "Solved.\n"


@slow_feature
def container(suite, task, rng):
    variables = {"APP_CONTAINER": "set"}
    task.keys["sandbox"] |= {"driver": "docker", "docker": {"image": FULL, "env": variables}}
    task.can_edit("the container's variable", extend(variables, "APP_CONTAINER"), Reach.AGENT)


@slow_feature
def verifier_with_reward(suite, task, rng):
    container(suite, task, rng)
    path = f"{task.folder}/verifier/test.sh"
    suite.files[path] = VERIFIER
    task.append("success_criteria", {"type": "harbor_verifier", "description": "Rewarded", "tests": ["verifier"]})
    reward = task.keys["reward"] = {"out_of": 2, "pass_mark": 0.1}
    task.reruns_to_regrade = True
    task.can_edit("the reward's scale", assign(reward, "out_of", 4), Reach.GRADING)
    task.can_edit("the verifier's script", extend(suite.files, path, "# More.\n"), Reach.GRADING)
