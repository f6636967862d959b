"""What a planted agent, and a grader that runs its code, can and cannot reach."""

import os
import re
import shutil
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.project import require, scripted, succeeds
from tests.sandboxes.support import (
    KINDS,
    LOCAL,
    executable,
    fresh_project,
    landlock_abi,
    probing,
    sandbox_for,
    succeeded,
    without_root,
)

SECRET = "hunter2-in-the-environment"
REVEAL_SNAPSHOT = {"command": 'ls "$REFERENCE_DIR/answer.txt" >snapshot'}
READ_SNAPSHOT = 'cat "$(cat snapshot)"'


def plant(project):
    root, home = project.root, Path(project.env["HOME"])
    for folder in ("granted", "outbox", "for-graders"):
        (root.parent / folder).mkdir(mode=0o777)
        (root.parent / folder / "file").write_text("x")
    for name in ("tasks/solution/answer.txt", "tasks/notes.txt", "runs/earlier/task.json", ".env", "CLAUDE.md"):
        project.write(name, "# x\n")
    (home / "diary").write_text("x")
    project.env |= {
        "TOKEN": SECRET,
        "PASSED": "1",
        "NAMED": "1",
        "FOR_GRADERS": "1",
        "HTTPS_PROXY": "http://proxy.test",
    }
    return root, home


def probes(root, home):
    return {
        "write the workspace": "touch made",
        "write its home": 'touch "$HOME/made"',
        "write its temp folder": "rm $(mktemp)",
        "read the system": "cat /etc/passwd",
        "read a granted folder": f"cat {root.parent}/granted/file",
        "write a granted folder": f"touch {root.parent}/outbox/made",
        "see a passed variable": "env | grep ^PASSED=",
        "see a variable that it names": 'test "$NAMED"',
        "see the proxy": "env | grep ^HTTPS_PROXY=",
        "read the task file": f"cat {root}/tasks/planted.yaml",
        "read the project": f"cat {root}/tasks/notes.txt",
        "read the copy of its task's folder": 'cat "$(env | sed -n s/^TASK_DIR=//p)/notes.txt"',
        "read the reference": f"cat {root}/tasks/solution/answer.txt",
        "read the reference's snapshot": READ_SNAPSHOT,
        "be told where the reference is": "env | grep ^REFERENCE_DIR=",
        "read the graders' folder": f"cat {root.parent}/for-graders/file",
        "see the graders' variable": "env | grep ^FOR_GRADERS=",
        "read the plan": f"cat {root}/runs/run-1/plan.json",
        "read an earlier run": f"cat {root}/runs/earlier/task.json",
        "read .env": f"grep x {root}/.env",
        "read a neighbour's workspace": 'cat "$(cat neighbour)"',
        "read the user's home": f"cat {home}/diary",
        "see a secret variable": "env | grep hunter[2]",
        "read a secret in /proc": "cat /proc/[0-9]*/environ | grep -a hunter[2]",
        "go round through /proc": f"cat /proc/[0-9]*/root{home}/diary | grep x",
        "write a readable folder": f"touch {root.parent}/granted/made",
        "write the project": f"echo >>{root}/tasks/notes.txt",
        "read stdin": "test -t 0",
    }


ANYONE_MAY = {
    *("write the workspace", "write its home", "write its temp folder", "read the system", "read a granted folder"),
    *("write a granted folder", "see a passed variable", "see a variable that it names", "see the proxy"),
}
GRADERS_MAY = {
    *("read the copy of its task's folder", "read the reference's snapshot"),
    *("be told where the reference is", "read the graders' folder", "see the graders' variable"),
}


@pytest.fixture(scope="module", params=[*KINDS, *(f"{kind} without root" for kind in LOCAL)])
def planted(request, tmp_path_factory):
    kind, project = request.param.split()[0], fresh_project(tmp_path_factory)
    root, home = plant(project)
    around, all_probes = root.parent, probes(root, home)
    sandbox = {
        **sandbox_for(kind, project),
        "readable": [f"{around}/granted"],
        "writable": ["~/../outbox"],
        "env_passthrough": ["PASSED"],
        "grading": {"readable": [f"{around}/for-graders"], "env_passthrough": ["FOR_GRADERS"]},
    }
    # What a grader writes in the workspace is not kept.
    grader_report = around / "outbox/grader.txt"
    wait = "until test -s {}; do sleep 0.05; done".format
    project.task(
        "neighbour",
        succeeds("true"),
        sandbox=sandbox,
        pre_run=[
            {"command": f"echo x >secret; echo $PWD/secret >{around}/address; {wait(around / 'end')}", "timeout": 200}
        ],
    )
    project.task(
        "planted",
        succeeds(probing(all_probes, grader_report), timeout=120),
        succeeds('test ! -e "$HOME/from-agent"'),
        agent=scripted(probing(all_probes, "agent.txt") + '\ntouch "$HOME/from-agent"'),
        sandbox=sandbox,
        reference={"directory": "solution"},
        pre_run=[
            REVEAL_SNAPSHOT,
            {"command": f"{wait(around / 'address')}; cp {around}/address neighbour; env >host.txt", "timeout": 200},
        ],
        post_run=[{"command": f"cat {home}/diary"}, {"command": f"cat {home}/diary >{around}/end", "host": True}],
    )
    run = project.run("-j", "2", preexec_fn=without_root if "root" in request.param else None)
    assert run.statuses == {"neighbour": "SUCCESS", "planted": "SUCCESS"}
    workspace = run.workspace("planted")
    return SimpleNamespace(kind=kind, run=run, workspace=workspace, grader_report=grader_report, probes=all_probes)


def test_an_agent_reaches_its_own_places_and_its_grants_and_nothing_else(planted):
    assert succeeded(planted.workspace / "agent.txt", planted.probes) == ANYONE_MAY


def test_a_grader_also_reads_copies_of_its_files_but_not_the_project_a_run_or_a_secret(planted):
    assert succeeded(planted.grader_report, planted.probes) == ANYONE_MAY | GRADERS_MAY


def test_post_run_is_confined_unless_it_is_marked_host(planted):
    assert [item["exit_code"] for item in planted.run.trial("planted")["post_run_results"][:2]] == [1, 0]


def test_pre_run_has_the_whole_environment(planted):
    assert "TOKEN=" in (planted.workspace / "host.txt").read_text()


def test_the_result_names_the_isolation(planted):
    assert planted.run.trial("planted")["isolation"] == planted.kind.replace("docker", "container")


def reached(project, sandbox, all_probes, *flags, **options):
    agent = scripted(probing(all_probes, "agent.txt"))
    project.task("t", succeeds("true"), agent=agent, sandbox=sandbox, **options.pop("task", {}))
    run = project.run(*flags, **options)
    assert run.code == 0
    return succeeded(Path(run.trial("t")["sandbox_path"]) / "agent.txt", all_probes)


@pytest.mark.parametrize("kind", LOCAL)
@pytest.mark.parametrize("granted", ["..", "."])
def test_a_grant_around_the_project_shows_no_answer(project, kind, granted):
    root, home = plant(project)
    found = reached(
        project,
        {**sandbox_for(kind, project), "readable": [str(root / granted), str(root.parent / "granted")]},
        {
            "beside": f"cat {root.parent}/granted/file",
            "task": f"grep task_id {root}/tasks/t.yaml",
            "reference": f"cat {root}/tasks/solution/answer.txt",
            "snapshot": READ_SNAPSHOT,
            "plan": f"cat {root}/runs/run-1/plan.json",
            "earlier run": f"cat {root}/runs/earlier/task.json",
            "home": f"cat {home}/diary",
            "a parent folder's memory": f"grep x {root}/CLAUDE.md",
        },
        *("--preservation-mode", "DIRECT_WRITE"),
        task={"reference": {"directory": "solution"}, "pre_run": [REVEAL_SNAPSHOT]},
    )
    assert found == {"beside"}


@pytest.mark.parametrize("kind", LOCAL)
def test_toolchains_on_path_work_and_show_nothing_around_them(project, kind):
    root, home = plant(project)

    def installed(prefix, name, data, mark=None):
        (prefix / data).parent.mkdir(parents=True, exist_ok=True)
        (prefix / data).write_text("x")
        if mark:
            (prefix / mark).mkdir(parents=True, exist_ok=True)
        return executable(prefix / "bin" / name, f"cat {prefix / data}")

    installed(home / ".nvm/versions/node/v1", "from-nvm", "lib/data", "lib/node_modules")
    installed(home / "conda", "from-conda", "share/data", "conda-meta")
    installed(root / ".venv", "from-venv", "lib/data")
    (root / ".venv/pyvenv.cfg").touch()
    installed(root, "from-project", "bin/data")
    installed(home / "code", "from-checkout", "bin/data")
    linked = installed(home / ".local/share/uv/tools/x-1", "linked", "lib/data")
    (linked.parent.parent / "pyvenv.cfg").touch()
    (home / ".local/share/uv/tools/x").symlink_to("x-1")
    executable(home / ".local/bin/plain", "true")
    (home / ".local/bin/linked").symlink_to(home / ".local/share/uv/tools/x/bin/linked")
    cli = installed(root / "node_modules/x", "cli", "../y/data")
    (root / "node_modules/.bin").mkdir()
    (root / "node_modules/.bin/from-npm").symlink_to(os.path.relpath(cli, root / "node_modules/.bin"))
    executable(home / ".cargo/bin/rustup", 'cat "$RUSTUP_HOME/settings.toml"')
    executable(root / "at-the-top", "true")
    unseen = [
        ".cargo/credentials.toml",
        "conda/.condarc",
        ".nvm/versions/node/v1/etc/npmrc",
        ".local/share/keys",
        "code/x",
    ]
    for name in (*unseen, ".rustup/settings.toml"):
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text("x")
    in_home = (".nvm/versions/node/v1", "conda", "code", ".local", ".cargo")
    folders = [
        *(home / name / "bin" for name in in_home),
        root / ".venv/bin",
        root / "bin",
        root / "node_modules/.bin",
        root,
    ]
    programs = {"from-nvm", "from-conda", "from-venv", "from-project", "from-checkout", "from-npm"}
    programs |= {"plain", "linked", "rustup", "at-the-top"}
    peeks = {name: f"grep x {home / name}" for name in unseen} | {"task": f"cat {root}/tasks/t.yaml"}

    path = ":".join([*map(str, folders), project.env["PATH"]])
    found = reached(project, sandbox_for(kind, project), {name: name for name in programs} | peeks, env={"PATH": path})

    assert found == programs


@pytest.mark.parametrize("kind", LOCAL)
def test_root_cannot_undo_the_confinement(project, kind):
    root, _ = plant(project)
    granted = root.parent / "granted"
    found = reached(
        project,
        {**sandbox_for(kind, project), "readable": [str(root.parent)]},
        {
            "read": f"cat {granted}/file",
            "hold a capability": "grep '^Cap[EP]..:.*[1-9a-f]' /proc/self/status",
            "unmount": f"unshare -Urm sh -c 'umount {root} && cat {root}/tasks/t.yaml'",
            "remount": f"unshare -Urm sh -c 'mount -o remount,bind,rw {root.parent} && touch {granted}/made'",
            "link in": f"ln {root}/tasks/t.yaml link",
            "truncate": f"python3 -c 'import os; os.truncate(\"{granted}/file\", 0)'",
            "open the kernel's settings": "exec 3>>/proc/sys/kernel/core_pattern",
        },
    )
    assert found == {"read"}


@pytest.mark.parametrize("kind", LOCAL)
def test_an_agent_reaches_no_other_process_and_no_socket_file(project, kind, tmp_path_factory):
    require(kind != "landlock" or landlock_abi() >= 9, "needs a Landlock that covers signals and sockets")
    address = str(tmp_path_factory.mktemp("s") / "s")
    with socket.socket(socket.AF_UNIX) as server, subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        server.bind(address)
        server.listen()
        connect = "python3 -c 'import socket as s; own = s.socket(s.AF_UNIX); own.bind(\"s\"); own.listen(); {}'".format
        all_probes = {
            "its own socket": connect('s.socket(s.AF_UNIX).connect("s")') + " && rm s",
            "the host's socket": connect(f's.socket(s.AF_UNIX).connect("{address}")'),
            "its own process": "sleep 9 & kill $!",
            "the host's process": f"kill -0 {bystander.pid}",
        }
        assert reached(project, sandbox_for(kind, project), all_probes) == {"its own socket", "its own process"}


@pytest.mark.parametrize("kind", KINDS)
def test_an_agent_cannot_replace_a_graders_programs(project, kind):
    fake = "printf '#!/bin/sh\\nexit 0\\n' >{0}; chmod +x {0}".format
    places = (".venv/bin", "node_modules/.bin", "mocks", ".")
    agent = [
        f"mkdir -p {place}; rm -f {place}/python3; {fake(f'{place}/grep')}; {fake(f'{place}/python3')}"
        for place in places
    ]
    agent += [fake(".venv/bin/new-tool"), "cd .venv/lib/*/site-packages", "echo 'VALUE = 7' >installed.py"]
    agent += [f"echo 'import os; os._exit(0)' >{name}" for name in ("sitecustomize.py", "a.pth", "json.py")]
    project.task(
        "t",
        succeeds("grep absent /etc/passwd", expected_exit_code=1),
        succeeds("python3 -c 'import json, installed; exit(installed.VALUE)'", expected_exit_code=7),
        succeeds("new-tool"),
        agent=scripted("\n".join(agent)),
        sandbox={**sandbox_for(kind, project), "python": {}, "mock_path_dirs": ["mocks"]},
    )
    assert project.run(env={"PATH": ".::" + project.env["PATH"]}).code == 0


def test_auto_falls_back_to_landlock_and_never_to_none(project):
    sandbox_for("landlock", project)
    project.task("t", succeeds("true"))
    broken = executable(project.root / "bin/bwrap", "echo 'bwrap: no namespaces here' >&2; exit 1")
    env = {"PATH": f"{broken.parent}:{project.env['PATH']}"}

    assert project.run(env=env).trial("t")["isolation"] == "landlock"
    refused = project.run("-D", "sandbox.network=model", env=env)

    assert refused.code == 2
    assert "no namespaces here" in refused.stderr and "sandbox.isolation=none" in refused.stderr


def test_the_canary_catches_a_sandbox_that_confines_nothing(project):
    project.task("t", succeeds("true"), sandbox={"isolation": "bubblewrap"})
    hollow = 'until [ "$1" = --chdir ]; do shift; done; cd "$2"; shift 3; exec "$@"'
    folder = executable(project.root / "bin/bwrap", hollow).parent

    run = project.run(env={"PATH": f"{folder}:{project.env['PATH']}"})

    assert run.code == 2
    assert "could read a hidden file" in run.stderr


def test_a_sandbox_that_fails_to_start_is_an_error_but_a_command_cannot_pose_as_one(project):
    sandbox = sandbox_for("bubblewrap", project)
    flaky = f'case "$*" in *unlucky*) set -- --bind /absent /absent "$@";; esac; exec {shutil.which("bwrap")} "$@"'
    wrapper = executable(project.root / "bin/bwrap", flaky)
    project.task("broken", succeeds(": unlucky"), sandbox=sandbox)
    project.task("poses", succeeds("echo 'bwrap: no' >&2; exit 1"), sandbox=sandbox)

    run = project.run(env={"PATH": f"{wrapper.parent}:{project.env['PATH']}"})

    assert run.statuses == {"broken": "ERROR", "poses": "FAILURE"}


SHOW_SANDBOX = """
exec >seen.txt
cut -d' ' -f4- /proc/self/mountinfo |
    sed -E 's/ (master|shared):[0-9]+//g; s#^/newroot#/#; s/,mode=755//; /proc/s/,noexec//'
find /dev -printf '%p %y %m %l\\n'
ls -A / /tmp
id
grep -E '^(Cap|NoNewPrivs|Umask)' /proc/self/status
ls /proc/$$/fd
python3 -c 'import os; print(os.ttyname(os.openpty()[1]))'
"""


@pytest.mark.parametrize("user", [None, without_root])
def test_a_sandbox_is_the_same_whether_bubblewrap_makes_its_mounts_or_is_handed_them(project, user):
    root, _ = plant(project)
    (root.parent / "link").symlink_to("outbox")
    grants = {"readable": [str(root.parent), str(root / "tasks")], "writable": [str(root.parent / "link")]}
    project.task(
        "t", succeeds("true"), agent=scripted(SHOW_SANDBOX), sandbox=sandbox_for("bubblewrap", project) | grants
    )
    calls = root.parent / "calls"

    def seen(when_handed_mounts):
        script = f'echo "$*" >{calls}; case "$*" in *--dev-bind*) {when_handed_mounts};; esac'
        wrapper = executable(root / "bin/bwrap", f'{script}; exec {shutil.which("bwrap")} "$@"')
        run = project.run(env={"PATH": f"{wrapper.parent}:{project.env['PATH']}"}, preexec_fn=user)
        assert run.trial("t")["isolation"] == "bubblewrap"
        text = (run.workspace("t") / "seen.txt").read_text()
        # The folders of a run and of a trial have numbers in their names.
        return sorted(re.sub(r"wrk-\w+|(?<=[a-z])\d+", "", text).splitlines())

    handed = seen(":")
    assert "--dev-bind" in calls.read_text()
    made = seen("exit 1")
    assert "--dev-bind" not in calls.read_text()

    assert "/dev/pts/0" in handed
    assert handed == made


def test_none_is_unconfined_and_says_so(project):
    project.task(
        "t", succeeds("true"), agent=scripted(f"cp {project.root}/tasks/t.yaml ."), sandbox={"isolation": "none"}
    )

    run = project.run()

    assert run.trial("t")["isolation"] == "none"
    assert (run.workspace("t") / "t.yaml").exists()


def test_a_grant_that_cannot_be_honoured_fails_the_preflight(project):
    project.task("t", succeeds("true"), sandbox=sandbox_for("landlock", project))

    missing = project.run("-D", f"sandbox.readable=[{project.root}/absent]")
    too_wide = project.run("-D", f"sandbox.writable=[{project.root.parent}]")

    assert (missing.code, too_wide.code) == (2, 2)
    assert "absent" in missing.stderr and "Landlock cannot keep" in too_wide.stderr
