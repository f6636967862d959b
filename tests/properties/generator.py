"""Random small projects, and rounds of edits to them. What their tasks can have is in `features.py`."""

import copy
import os
import random
from functools import partial

from tests.project import exists, scripted
from tests.properties.features import FEATURES, KIT, SKILL, SLOW_FEATURES, add_file, assign, checksum, extend
from tests.properties.model import Edit, Reach, SkillSuite, Suite, Task
from tests.properties.programs import AGENT, GRADER

SEEDS = "CODER_EVAL_PROPERTY_SEEDS"
"""The variable that chooses the seeds: a count such as `50`, or a range such as `17-17`."""

NAMES = ("alpha", "bravo", "charlie", "delta", "echo")

VARIANTS = {
    "plugin": {"agent": {"plugins": [{"path": f"../{KIT}"}]}},
    "template": {"template_sources": [{"type": "template_dir", "path": f"../{KIT}"}]},
    "both": {
        "agent": {"plugins": [{"path": f"../{KIT}"}]},
        "template_sources": [{"type": "template_dir", "path": f"../{KIT}"}],
    },
    "suffix": {"prompt_mutations": [{"type": "suffix", "content": "Be brief."}]},
    "briefed": {"agent": {"system_prompt": "Work with care."}},
}


def seeds(default):
    first, _, last = os.environ.get(SEEDS, str(default)).partition("-")
    if last:
        return range(int(first), int(last) + 1)
    return range(int(first))


def slow_feature_of(seed):
    """Each seed has one of the slow features, in turn."""
    return SLOW_FEATURES[seed % len(SLOW_FEATURES)]


def random_suite(rng: random.Random, *, tasks, variants, slow_feature=None, most_users=2):
    """Each feature goes to at least one task, and to at most `most_users`."""
    suite = Suite()
    for name in NAMES[:tasks]:
        suite.tasks.append(_plain_task(suite, name))

    def deal(add_feature, task):
        task.features.append(add_feature.__name__)
        add_feature(suite, task, rng)

    # Features are dealt out like cards, so that every suite has each of them, in other company.
    for add_feature in FEATURES:
        for task in rng.sample(suite.tasks, rng.randint(1, most_users)):
            deal(add_feature, task)
    for task in suite.tasks:
        rng.shuffle(task.edits)
    if slow_feature:
        # Its edits are the task's last, so they are made first.
        deal(slow_feature, rng.choice(suite.tasks))

    suite.variants.append({"variant_id": "control"})
    for name in rng.sample(sorted(VARIANTS), variants - 1):
        suite.variants.append({"variant_id": name, **copy.deepcopy(VARIANTS[name])})
    rng.shuffle(suite.variants)
    _add_shared_files(suite, rng)
    return suite


def random_skills(rng: random.Random, *, skills):
    """Skills with `evals.json` files of their own, and no task file."""
    suite = SkillSuite()
    suite.variants.append({"variant_id": "control"})
    for name in NAMES[:skills]:
        folder = f"skills/{name}"
        case = {"id": 1, "prompt": f"Do {name}.", "files": ["evals/files/input.txt"], "description": "A case."}
        case |= {"expected_output": "All of it.", "assertions": ["It is short", "It is clear"]}
        task = Task(name, case)
        suite.tasks.append(task)
        suite.files[f"{folder}/SKILL.md"] = SKILL.format(name) + "See ../../guides/style.md.\n"
        suite.files[f"{folder}/evals/files/input.txt"] = "Input.\n"
        add_file(suite, task, f"{folder}/references/table.txt", Reach.AGENT)
        task.can_edit("the skill", extend(suite.files, f"{folder}/SKILL.md"), Reach.AGENT, is_under_test=True)
        task.can_edit("an input", extend(suite.files, f"{folder}/evals/files/input.txt"), Reach.AGENT)
        task.can_edit("prompt", extend(case, "prompt"), Reach.AGENT)
        task.can_edit("an assertion", extend(case["assertions"], 0), Reach.GRADING)
        task.can_edit("the good answer", extend(case, "expected_output"), Reach.GRADING)
        task.can_edit("description", extend(case, "description"), Reach.NOTHING)
        rng.shuffle(task.edits)

    suite.files |= {".git/HEAD": "ref: refs/heads/main\n", "README.md": "Skills.\n", "guides/style.md": "Style.\n"}
    suite.shared_edits += [
        Edit("edit README.md", extend(suite.files, "README.md"), Reach.NOTHING, []),
        Edit("move the project", partial(setattr, suite, "folder_name", "moved here"), Reach.NOTHING, []),
        Edit("edit a linked file", extend(suite.files, "guides/style.md"), Reach.AGENT, suite.tasks, is_visible=False),
    ]
    return suite


def random_edits(rng: random.Random, suite):
    """One round: an edit to something shared, and one to each task that it leaves alone. No edit is used twice."""
    shared = suite.shared_edits.pop(rng.randrange(len(suite.shared_edits)))
    edits = [shared]
    untouched = [task for task in suite.tasks if task not in shared.tasks]
    # One task is spared, to show that edits to other tasks cost it nothing.
    for task in rng.sample(untouched, max(len(untouched) - 1, 0)):
        if task.edits:
            edits.append(task.edits.pop())
    return edits


def _plain_task(suite, name):
    criterion = checksum()
    keys = {
        "task_id": name,
        "description": name,
        "initial_prompt": f"Do {name}.",
        "agent": scripted(AGENT),
        "sandbox": {"python": None},
        "success_criteria": [criterion],
    }
    task = Task(name, keys)
    suite.files[f"{task.folder}/check.sh"] = GRADER
    suite.files[f"{task.folder}/README.md"] = "About the task.\n"
    add_file(suite, task, f"{task.folder}/expected.txt", Reach.GRADING)

    task.can_edit("prompt", extend(keys, "initial_prompt"), Reach.AGENT)
    task.can_edit("model", assign(keys["agent"], "model", "another-model"), Reach.AGENT)
    task.can_edit("agent's command", partial(task.make_agent_run, "echo more"), Reach.AGENT)
    task.can_edit("grader's script", extend(suite.files, f"{task.folder}/check.sh", "# More.\n"), Reach.GRADING)
    task.can_edit("grader's command", extend(criterion, "command", " more"), Reach.GRADING)
    task.can_edit("threshold", assign(criterion, "pass_threshold", 1), Reach.GRADING, is_visible=False)
    task.can_edit("weight", assign(criterion, "weight", 3), Reach.GRADING, is_visible=False)
    task.can_edit("new criterion", partial(task.append, "success_criteria", exists("absent.txt")), Reach.GRADING)
    task.can_edit("tags", assign(keys, "tags", ["nightly"]), Reach.NOTHING)
    task.can_edit("README", extend(suite.files, f"{task.folder}/README.md"), Reach.NOTHING)
    return task


def _add_shared_files(suite, rng):
    suite.files |= {
        "README.md": "About the project.\n",
        "docs/notes.txt": "Notes.\n",
        "tasks/_shared/helper.txt": "A helper.\n",
        "skills/unused/SKILL.md": SKILL.format("unused"),
        f"{KIT}/skills/deploy/SKILL.md": SKILL.format("deploy"),
        f"{KIT}/src/app.txt": "Not one of the usual parts of a plugin.\n",
    }
    if rng.random() < 0.5:
        suite.files[".git/HEAD"] = "ref: refs/heads/main\n"
    suite.variables |= {"APP_UNUSED": "unused", "TZ": "UTC"}

    def can_edit(name, apply, reach=Reach.NOTHING, tasks=()):
        suite.shared_edits.append(Edit(name, apply, reach, list(tasks)))

    for path in ("README.md", "docs/notes.txt", "skills/unused/SKILL.md"):
        can_edit(f"edit {path}", extend(suite.files, path))
    can_edit("change $APP_UNUSED", extend(suite.variables, "APP_UNUSED"))
    can_edit("add an unused secret", assign(suite.dotenv, "OTHER_PASSWORD", "unheard-of"))
    can_edit("reverse the variants", suite.variants.reverse)
    can_edit("move the project", partial(setattr, suite, "folder_name", "moved here"))
    can_edit("change $TZ", assign(suite.variables, "TZ", "Asia/Tokyo"), Reach.AGENT, suite.tasks)
    can_edit("edit the shared helper", extend(suite.files, "tasks/_shared/helper.txt"), Reach.GRADING, suite.tasks)

    variant = rng.choice(suite.variants)
    mutations = [{"type": "prefix", "content": "First think."}]
    can_edit("edit a variant", assign(variant, "prompt_mutations", mutations), Reach.AGENT, suite.tasks)

    def users(feature_names, variant_names):
        if any(variant["variant_id"] in variant_names for variant in suite.variants):
            return suite.tasks
        return [task for task in suite.tasks if feature_names.intersection(task.features)]

    with_kit = users({"shared_template", "shared_plugin"}, {"template", "plugin", "both"})
    can_edit("edit the kit's source", extend(suite.files, f"{KIT}/src/app.txt"), Reach.AGENT, with_kit)
    can_edit("edit the kit's skill", extend(suite.files, f"{KIT}/skills/deploy/SKILL.md"), Reach.AGENT, with_kit)
