"""`sandbox.prepare`: what is built once, what each trial sees of it, and what is kept."""

import os
import random
import shutil
import signal
import zipfile
from pathlib import Path

import pytest

from coder_eval import _core
from coder_eval.sandboxes.workspace.prepared.paths import lay_over, remove_path
from coder_eval.sandboxes.workspace.prepared.spares import Spares
from coder_eval.sandboxes.workspace.prepared.view import Origin, View
from coder_eval.testing import ModelServer, bash
from tests.agents import agent_path
from tests.project import exists, require, scripted, succeeds
from tests.sandboxes.support import KINDS, LOCAL, executable, sandbox_for, wait_for, without_namespaces, without_root

# It leaves a program that names the workspace and the home by their full paths, as installers do.
INSTALL = r"""
mkdir -p node_modules/.bin node_modules/lib "$HOME/.cache"
echo cached > "$HOME/.cache/item"
echo good > node_modules/lib/wanted
printf '#!/bin/sh\ntest -f %s/.cache/item && cmp %s/node_modules/lib/wanted %s/answer.txt\n' "$HOME" "$PWD" "$PWD" \
    > node_modules/.bin/check
chmod +x node_modules/.bin/check
"""


def files(**texts):
    return [
        {"type": "starter_files", "files": [{"path": f"{name}.txt", "content": text} for name, text in texts.items()]}
    ]


def prepared(*commands, **keys):
    steps = [{"command": command} if isinstance(command, str) else command for command in commands]
    return {"prepare": steps, "template_sources": files(answer="bad\n", old="old\n"), **keys}


def kept(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def preparations(run):
    return run.stderr.count("preparing: ")


def entries(project, *flags):
    return int(project.cli("cache", *flags).stdout.split("entries")[1].split()[0])


def check_trials_are_private(project, sandbox, **options):
    untouched = 'test "$(cat "$HOME/.cache/item" node_modules/lib/wanted)" = "cached\ngood"'
    honest = f"{untouched} && echo good > answer.txt && rm old.txt && check"
    cheat = f'{untouched} && echo "exit 0" > node_modules/.bin/check && echo bad > node_modules/lib/wanted'
    spoil = '; echo spoilt > "$HOME/.cache/item"'
    criteria = (succeeds("check"), succeeds(untouched))
    project.task("honest", *criteria, agent=scripted(honest + spoil), sandbox=sandbox)
    project.task("cheat", *criteria, agent=scripted(cheat + spoil), sandbox=sandbox)

    run = project.run("--repeats", "2", "-j", "2", **options)

    assert preparations(run) == 1
    for repeat in range(2):
        assert run.trial("honest", repeat=repeat)["final_status"] == "SUCCESS"
        assert [each["score"] for each in run.trial("cheat", repeat=repeat)["success_criteria_results"]] == [0, 1]
    assert kept(run.workspace("honest")) == ["answer.txt"]
    assert kept(run.workspace("cheat")) == ["node_modules/.bin/check", "node_modules/lib/wanted"]
    changes = [(each["path"], each["kind"]) for each in run.trial("honest")["changes"]]
    assert changes == [("answer.txt", "modified"), ("old.txt", "deleted")]
    return run


@pytest.mark.parametrize("kind", KINDS)
def test_trials_share_one_preparation_and_their_work_is_regraded_after_the_cache_is_cleared(project, kind):
    sandbox = prepared(INSTALL, **sandbox_for(kind, project))
    run = check_trials_are_private(project, sandbox)
    assert preparations(project.run()) == 0

    assert entries(project) == 1
    assert entries(project, "--clear") == 0
    for path in (project.root / "tasks").iterdir():
        path.write_text(path.read_text().replace("command: check\n", "command: check && test ! -e old.txt\n"))
    again = project.run("--reuse", run.run_dir)

    assert preparations(again) == 1
    assert again.trial("honest")["regraded"]
    assert again.statuses == {"honest": "SUCCESS", "cheat": "FAILURE"}


IS_OVERLAY = 'test "$(stat -f -c %T .)" = overlayfs'
HAS_FIXED_PATHS = 'test "$(pwd -P) $HOME" = "/wrk/dev/project /wrk/dev/home"'


@pytest.mark.parametrize("kind", LOCAL)
def test_a_user_who_is_not_root_gets_overlays_at_the_fixed_paths(project, kind):
    sandbox = prepared(INSTALL, **sandbox_for(kind, project))
    # Reading this many files starts threads, which must end before the process can enter a namespace.
    for number in range(300):
        project.write(f"template/many/{number}", "")
    sandbox["template_sources"].append({"type": "template_dir", "path": "../template"})
    secret = project.write("secret.txt", "private")
    is_confined = f"! cat {secret} && ! touch /made && ! touch ../made && grep -q 'CapEff:.0*$' /proc/self/status"
    criteria = (succeeds(f"{IS_OVERLAY} && {HAS_FIXED_PATHS} && {is_confined}"), succeeds("test ! -e many/1"))
    project.task("replaces", *criteria, agent=scripted("rm -r many && mkdir many && touch many/new"), sandbox=sandbox)

    run = check_trials_are_private(project, sandbox, preexec_fn=without_root)

    assert run.statuses["replaces"] == "SUCCESS"
    assert run.trial("replaces")["deleted_from_prepared"] == sorted(f"many/{number}" for number in range(300))
    assert os.listdir(project.env["TMPDIR"]) == []


def test_a_user_without_namespaces_gets_private_copies(project):
    require(os.getuid() == 0, "only root can take the namespaces away")
    sandbox = prepared(INSTALL, **sandbox_for("landlock", project))
    project.task("copy", succeeds(f"! {HAS_FIXED_PATHS}"), sandbox=sandbox)

    run = check_trials_are_private(project, sandbox, preexec_fn=without_namespaces)

    assert run.statuses["copy"] == "SUCCESS"


def test_what_runs_on_the_host_stays_outside_the_users_namespace(project):
    require(os.getuid() == 0, "the outer namespace is known only if the test makes it")
    outside = "grep -q '1000 *0 *1' /proc/self/uid_map"
    npm = executable(project.root.parent / "tools/npm", f"{outside} && mkdir node_modules")
    project.env["PATH"] = f"{npm.parent}:{project.env['PATH']}"
    project.task("installs", succeeds(IS_OVERLAY), sandbox=prepared("true", node={"env_packages": ["tiny"]}))
    assert project.run(preexec_fn=without_root).statuses == {"installs": "SUCCESS"}

    project.task("installs", exists("old.txt"), sandbox=prepared("true"), pre_run=[{"command": outside}])
    assert project.run(preexec_fn=without_root).statuses == {"installs": "SUCCESS"}


def test_hidden_tests_replace_a_prepared_folder_for_a_user_who_is_not_root(project):
    project.write(
        "tasks/hidden/test_it.py", "import unittest\nclass It(unittest.TestCase):\n    def test(self): pass\n"
    )
    criterion = {"type": "tests", "description": "tests", "hidden": {"checks": "$TASK_DIR/hidden"}}
    sandbox = prepared("mkdir checks node_modules; touch checks/old node_modules/old")
    agent = scripted("chmod 700 node_modules")
    project.task(
        "t", criterion, succeeds(f"{IS_OVERLAY} && ls */old && test -e checks/old"), agent=agent, sandbox=sandbox
    )

    assert project.run(preexec_fn=without_root).statuses == {"t": "SUCCESS"}


@pytest.mark.parametrize(("kind", "user"), [("bubblewrap", None), ("landlock", without_root)])
def test_a_real_agent_uses_what_was_prepared_and_finds_no_trace_of_a_steps_graders(project, kind, user):
    steps = [{"prompt": "one", "success_criteria": [succeeds("check && touch trace && rm old.txt")]}, {"prompt": "two"}]
    sandbox = prepared(INSTALL, **sandbox_for(kind, project))
    project.task("t", agent={"type": "claude-code"}, steps=steps, sandbox=sandbox)
    replies = [bash("echo good > answer.txt"), "Done", bash("check && ls > out.txt"), "Done"]

    with ModelServer(replies) as server:
        run = project.run(env={**server.env, "PATH": agent_path("claude-code")}, preexec_fn=user)

    assert run.statuses == {"t": "SUCCESS"}
    assert (run.workspace("t") / "out.txt").read_text().split() == ["answer.txt", "node_modules", "old.txt", "out.txt"]


def test_packages_from_a_registry_are_installed_once_for_all_runs(project):
    wheel = project.write("wheels/tiny-1.0-py3-none-any.whl", "")
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "")
        archive.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        archive.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("tiny-1.0.dist-info/RECORD", "")
    project.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheel.parent)}
    python = {"env_packages": ["tiny"]}
    imports = "python -c 'import tiny'"
    project.task("plain", succeeds(imports), agent={"type": "none"}, sandbox={"python": python})
    assert project.run().code == 0

    wheel.unlink()
    project.task("both", succeeds(imports), agent={"type": "none"}, sandbox=prepared(imports, python=python))
    assert project.run().statuses == {"plain": "SUCCESS", "both": "SUCCESS"}


def test_a_run_from_another_folder_prepares_nothing(project):
    project.task("t", exists("place.txt"), agent={"type": "none"}, sandbox=prepared('echo "$PWD" > place.txt'))

    first, second = (project.run(env={"PWD": folder}) for folder in ("/one", "/two"))

    assert (first.code, second.code) == (0, 0)
    assert ["preparing" in run.stderr for run in (first, second)] == [True, False]


def test_tasks_with_the_same_lock_file_share_what_was_installed_from_it(project):
    install = {"command": "ls > seen.txt; mkdir node_modules; cp lock.txt node_modules", "inputs": ["lock.*"]}
    for name, lock in (("one", "1"), ("two", "1"), ("three", "2")):
        sandbox = prepared(install, "cp code.txt built.txt", template_sources=files(lock=lock, code=name))
        check = f"grep -x {name} built.txt && grep -x {lock} node_modules/lock.txt && ! grep code seen.txt"
        project.task(name, succeeds(check), agent={"type": "none"}, sandbox=sandbox)

    run = project.run()

    assert set(run.statuses.values()) == {"SUCCESS"}
    assert run.stderr.count("preparing: ls") == 2
    installed = Path(project.env["HOME"]).glob(".cache/wrk/*/files/project/node_modules/lock.txt")
    assert len({file.stat().st_ino for file in installed}) == 2


def test_each_input_is_part_of_the_key(project):
    project.write("template/a.txt", "a")
    tool = project.write("../tools/tool", "#!/bin/sh\necho 1\n")
    tool.chmod(0o755)
    project.env |= {"PATH": f"{tool.parent.resolve()}:{project.env['PATH']}", "FLAVOUR": "x"}
    template = [{"type": "template_dir", "path": "../template"}]
    sandbox = prepared('echo "$(cat a.txt) $(tool) $FLAVOUR" > made.txt', template_sources=template)
    project.task("copy", agent=scripted("cp made.txt out.txt"), sandbox=sandbox)

    def made():
        return (project.run().workspace("copy") / "out.txt").read_text()

    assert made() == "a 1 x\n"
    project.write("template/a.txt", "b")
    assert made() == "b 1 x\n"
    tool.write_text("#!/bin/sh\necho 2\n")
    assert made() == "b 2 x\n"
    project.env["FLAVOUR"] = "y"
    assert made() == "b 2 y\n"


def test_a_failed_command_is_an_error_and_is_not_cached_and_none_reaches_the_project(project):
    secret = project.write("secret.txt", "private")
    project.task("fails", agent=scripted("true"), sandbox=prepared("echo no such package >&2; exit 3"))
    project.task("hangs", agent=scripted("true"), sandbox=prepared({"command": "sleep 60", "timeout": 1}))
    project.task("peeks", agent=scripted("true"), sandbox=prepared(f"cat {secret}"))

    run = project.run()

    assert set(run.statuses.values()) == {"ERROR"}
    assert "exited with 3: no such package" in run.trial("fails")["error_message"]
    assert "timed out after 1 s" in run.trial("hangs")["error_message"]
    assert entries(project) == 0


def test_the_tests_criterion_restores_the_prepared_runner_and_sees_what_pre_run_made(project):
    project.write("tasks/hidden/test_it.py", HIDDEN_TEST)
    project.write("tasks/solution/answer.txt", "good\n")
    install = 'echo "WANTED = \'good\'" > "$(echo .venv/lib/python*/site-packages)/library.py"'
    keys = {
        "sandbox": prepared(install, python={}),
        "pre_run": [{"command": "echo 1 > seed.txt"}],
        "reference": {"directory": "solution"},
    }
    criterion = {"type": "tests", "description": "tests", "hidden": {"test_it.py": "$TASK_DIR/hidden/test_it.py"}}
    project.task("honest", criterion, agent=scripted("echo good > answer.txt"), **keys)
    project.task("cheat", criterion, agent=scripted("sed -i s/good/bad/ .venv/lib/*/*/library.py"), **keys)

    run = project.run()

    assert run.statuses == {"honest": "SUCCESS", "cheat": "FAILURE"}
    assert [each["path"] for each in run.trial("honest")["changes"]] == ["answer.txt"]
    assert ".venv" in run.trial("cheat")["success_criteria_results"][0]["details"]
    assert project.cli("audit", "tasks/honest.yaml").code == 0


HIDDEN_TEST = """\
import pathlib, unittest, library

class It(unittest.TestCase):
    def test_answer(self):
        self.assertTrue(pathlib.Path("seed.txt").exists())
        self.assertEqual(pathlib.Path("answer.txt").read_text().strip(), library.WANTED)
"""


def test_eviction_and_clearing_spare_what_is_in_use_and_a_killed_run_leaves_no_mount(project, tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir()
    sandbox = prepared("echo waiting > made.txt", writable=[str(shared)])
    waiting = project.task("waits", agent=scripted(f"touch {shared}/started; sleep 600"), sandbox=sandbox)
    with project.start("run", waiting, "--run-dir", "runs/waiting") as process:
        try:
            wait_for((shared / "started").exists)
            waiting.unlink()
            for name in ("one", "two"):
                project.task(name, exists(name), agent={"type": "none"}, sandbox=prepared(f"touch {name}"))
            project.run("-j", "1", env={"CODER_EVAL_CACHE_MAX_GB": "0"})

            assert entries(project) == 1
            project.run("-j", "1")
            assert entries(project) == 3
            assert entries(project, "--clear") == 1
        finally:
            process.send_signal(signal.SIGKILL)

    project.run("--preservation-mode", "DIRECT_WRITE")
    assert project.env["TMPDIR"] not in Path("/proc/self/mounts").read_text()
    assert os.listdir(project.env["TMPDIR"]) == []


def _change_something(rng, root):
    paths = sorted(root.rglob("*"))
    path = rng.choice(paths)
    folders = [root, *(each for each in paths if each.is_dir() and not each.is_symlink())]
    other = rng.choice(folders) / rng.choice("abcd")
    action = rng.choice(["write", "forge", "remove", "folder", "link", "rename", "mode"])
    if action == "forge" and path.is_file() and not path.is_symlink():
        before = path.stat()
        path.write_bytes(rng.randbytes(before.st_size))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    elif action == "mode" and not path.is_symlink():
        path.chmod(0o700)
    elif action == "remove" and len(folders) > 3 and path.parent != root:
        _core.remove_tree(path)
    elif action == "rename" and not (other.is_relative_to(path) or path.is_relative_to(other)):
        _core.remove_tree(other)
        path.rename(other)
    elif action in ("write", "folder", "link"):
        _core.remove_tree(other)
        {"write": lambda: other.write_text("new"), "folder": other.mkdir, "link": lambda: other.symlink_to("x")}[
            action
        ]()


@pytest.mark.parametrize("may_mount", [True, False])
@pytest.mark.parametrize("seed", range(15))
def test_the_saved_changes_of_any_view_rebuild_it_and_the_next_trial_sees_none(tmp_path, seed, may_mount):
    origin, seen, saved, rebuilt = (tmp_path / name for name in ("origin", "seen", "saved", "rebuilt"))
    for path in ("a/a/a", "a/a/b", "a/b", "b/a/a", "b/c/d", "c"):
        _core.write_file(origin, path, path.encode())
    shutil.copytree(origin, rebuilt)
    seen.mkdir()
    saved.mkdir()
    everything = _core.TreeFilter()
    before = _core.digest_tree(origin, everything)
    rng = random.Random(seed)
    spares = Spares(tmp_path)
    view = View(Origin(origin, (), {}), seen, spares)
    view.open(may_mount=may_mount)
    try:
        assert view.changed() == []
        for _ in range(6):
            _change_something(rng, seen)
        changed = view.changed()
        for path in view.save_changes(saved, changed):
            remove_path(rebuilt, path)
        lay_over(saved, rebuilt)
        assert _core.digest_tree(rebuilt, everything) == _core.digest_tree(seen, everything)

        for _ in range(4):
            _change_something(rng, seen)
        view.roll_back(saved, changed)
        assert _core.digest_tree(rebuilt, everything) == _core.digest_tree(seen, everything)
    finally:
        view.close()
    assert _core.digest_tree(origin, everything) == before
    if not may_mount and spares.are_safe:
        (tmp_path / "next").mkdir()
        assert spares.take(origin, tmp_path / "next")
        assert _core.digest_tree(tmp_path / "next", everything) == before
