"""What is particular to containers. What every driver must do is in the other files here."""

import re
import shutil
import uuid

import pytest

from coder_eval.testing import ModelServer, bash, skill, write
from tests.agents import agent_path
from tests.containers import BARE, FULL, container_sandbox, containers_of, podman
from tests.project import Project, exists, scripted, succeeds
from tests.sandboxes.support import wait_for


@pytest.fixture
def engine_calls(project):
    """The engine's subcommands, as runs call them."""
    container_sandbox(project)
    engine = project.write("engine", f'#!/bin/sh\necho "$1" >> {project.root}/calls\nexec podman "$@"\n')
    engine.chmod(0o755)
    return {"CODER_EVAL_CONTAINER_ENGINE": str(engine)}, lambda: (project.root / "calls").read_text().split()


def test_a_trial_costs_one_engine_call_for_the_agent_and_one_for_all_its_graders(project, engine_calls):
    env, calls = engine_calls
    criteria = [succeeds("test -f out.txt"), succeeds("grep hello out.txt"), succeeds("test ! -e /lib")]
    project.task("t", *criteria, agent=scripted("echo hello > out.txt"), sandbox=container_sandbox(project, BARE))

    run = project.run("--repeats", "2", env=env)

    assert run.code == 0
    assert run.trial("t")["isolation"] == "container"
    assert [call for call in calls() if call not in ("ps", "inspect", "image", "rm")] == ["run"] * (1 + 2 * 2)
    assert containers_of(project) == []


@pytest.fixture(scope="module")
def shared_run(tmp_path_factory):
    """One run of tasks that each check themselves, as a run's preflight costs more than a trial."""
    project = Project.create(tmp_path_factory.mktemp("containers"))
    bare = container_sandbox(project, BARE)

    sabotage = "rm /bin/false; printf '#!/bin/sh\\nexit 0' > /bin/false; chmod +x /bin/false; /bin/false && touch out"
    project.task("sabotage", exists("out"), succeeds("! /bin/false"), agent=scripted(sabotage), sandbox=bare)

    agent = scripted("cat /etc/notes > out.txt; echo seen >> /etc/notes; ps > ps.txt; setsid sleep 987 &")
    criteria = [succeeds("grep seen out.txt"), succeeds("! grep ' sleep 987$' ps.txt | grep -v setsid")]
    project.task("conversation", *criteria, agent=agent, steps=[{"prompt": "one"}, {"prompt": "two"}], sandbox=bare)

    install = "echo 'WORD = 1' > $(python -c 'import sysconfig; print(sysconfig.get_path(\"purelib\"))')/added.py"
    served = container_sandbox(project, setup=[{"command": "httpd -p 8123 -h /etc"}], working_dir="/app", user="dev")
    criteria = [succeeds("wget -O- 127.0.0.1:8123/passwd"), succeeds("python -c 'import added' && test $PWD = /app")]
    project.task("services", *criteria, agent=scripted(install), sandbox=served | {"python": {}})
    reaches = "wget -Y off -O- 127.0.0.1:8123/passwd && {} ip link | grep eth"
    agent = scripted(reaches.format("!") + " && touch out")
    offline = container_sandbox(project, BARE, setup=[{"command": "httpd -p 8123 -h /etc"}]) | {"network": "model"}
    project.task("offline-agent", exists("out"), succeeds(reaches.format("")), agent=agent, sandbox=offline)
    project.task("no-python", agent=scripted("touch out.txt"), sandbox=bare | {"python": {}})

    run = project.run()
    assert containers_of(project) == []
    return run


def test_what_the_agent_does_to_its_system_does_not_reach_the_graders(shared_run):
    assert shared_run.statuses["sabotage"] == "SUCCESS"


def test_the_container_lasts_through_a_conversation_and_its_processes_do_not(shared_run):
    assert shared_run.statuses["conversation"] == "SUCCESS"


def test_graders_reach_the_services_and_the_packages_that_the_agent_had(shared_run):
    assert (shared_run.statuses["services"], shared_run.statuses["no-python"]) == ("SUCCESS", "SUCCESS")


def test_graders_reach_the_services_of_an_agent_with_no_network_and_keep_their_own(shared_run):
    assert shared_run.statuses["offline-agent"] == "SUCCESS"


def test_a_dockerfile_is_built_once_for_its_contents(project, engine_calls):
    env, calls = engine_calls
    project.write(
        "tasks/image/Dockerfile",
        f"FROM {BARE}\nARG WORD\nENV WORD=$WORD\nWORKDIR /app\nCOPY seed.txt .\n"
        'SHELL ["/bin/env", "MODE=640", "sh", "-c"]\nRUN chmod $MODE * && ln -s ../etc/passwd link && mkfifo pipe\n',
    )
    project.write("tasks/image/seed.txt", seed := uuid.uuid4().hex)
    build = {"args": {"WORD": "${GREETING}"}}
    sandbox = container_sandbox(project, dockerfile_path="image/Dockerfile", build=build, working_dir="auto")
    agent = scripted('test -s link && echo "$PWD $WORD $(cat seed.txt)" > out.txt')
    project.task("a", agent=agent, sandbox=sandbox)
    project.task("b", agent=agent, sandbox=sandbox | {"env_passthrough": ["OTHER"]})

    assert re.findall(r"building \S*/Dockerfile", project.run(env=env | {"GREETING": "hello"}).stderr)
    (project.root / "tasks/b.yaml").unlink()
    run = project.run(env=env | {"GREETING": "hello"})
    assert (run.workspace("a") / "out.txt").read_text() == f"/app hello {seed}\n"
    assert [change["path"] for change in run.trial("a")["changes"]] == ["out.txt"]
    assert (run.workspace("a") / "seed.txt").stat().st_mode & 0o777 == 0o640
    assert calls().count("build") == 1
    assert "building" not in run.stderr

    project.write("tasks/image/seed.txt", f"{seed} again")
    assert "again" in (project.run(env=env | {"GREETING": "hello"}).workspace("a") / "out.txt").read_text()
    assert "GREETING" in project.run().stderr


def test_a_clis_own_files_are_no_changes_where_the_workspace_is_the_home(project):
    sandbox = container_sandbox(project, working_dir="auto")
    project.task("t", agent={"type": "claude-code"}, sandbox=sandbox)
    with ModelServer([bash("touch out.txt ~/.profile")]) as server:
        run = project.run(env=server.env | {"PATH": agent_path("claude-code")})
    assert [change["path"] for change in run.trial("t")["changes"]] == [".profile", "out.txt"]


def test_a_failed_build_is_named_and_stops_no_other_task(project):
    project.write("tasks/image/Dockerfile", f"FROM {BARE}\nRUN echo the-cause; false\n")
    project.task("broken", sandbox=container_sandbox(project, dockerfile_path="image/Dockerfile"))
    project.task("fine", agent=scripted("touch out.txt"), sandbox=container_sandbox(project, BARE))

    run = project.run()

    assert run.statuses == {"broken": "BUILD_FAILED", "fine": "SUCCESS"}
    assert "the-cause" in run.trial("broken")["error_message"]


def test_mounts_variables_users_networks_and_setup(project):
    data, results = project.root.parent / 'da,t"a', project.root.parent / "results"
    data.mkdir(), results.mkdir(), (data / "in.txt").write_text("given")
    cases = {
        "mounts": (
            "grep given /data/in.txt && ! touch /data/new && touch /results/new",
            {"extra_mounts": [f"{data}:/data", "${RESULTS}:/results:rw"]},
        ),
        "variables": (
            "env | grep -c -e ^ONE=1 -e ^TWO=2 -e ^THREE=1 -e ^FOUR=4 -e ^FIVE=5 -e ^UNNAMED= | grep 5",
            {
                "env_passthrough": ["ONE"],
                "env_passthrough_extra": ["TWO"],
                "env": {"THREE": "${ONE}", "FOUR": "${X:-4}", "FIVE": "${EMPTY:-5}"},
            },
        ),
        "user": ("id | grep 1234 && ! touch /etc/new && echo fine > /dev/stdout", {"user": "dev"}),
        "bridge": ("ip link | grep eth0", {}),
        "offline": ("! ip link | grep eth0", {"network": "none"}),
        "setup": (
            "wget -q -O- 127.0.0.1:8123/passwd",
            {
                "setup": [
                    {"command": "httpd -p 8123 -h /etc"},
                    {"command": "wget -O- 127.0.0.1:8123/group", "attempts": 20},
                ]
            },
        ),
    }
    for name, (check, docker) in cases.items():
        project.task(
            name, agent=scripted(f"{check} && touch out.txt"), sandbox=container_sandbox(project, BARE, **docker)
        )

    run = project.run(env={"ONE": "1", "TWO": "2", "EMPTY": "", "UNNAMED": "no", "RESULTS": str(results)})

    assert run.statuses == dict.fromkeys(cases, "SUCCESS")
    assert (results / "new").exists()
    assert (run.workspace("user") / "out.txt").stat().st_uid == project.root.stat().st_uid


def test_what_root_makes_is_the_host_users_between_commands_and_roots_again_in_the_next(project):
    # As when an ordinary user talks to Docker's daemon.
    engine = project.write("engine", '#!/bin/sh\nchown -R 1000 "$TMPDIR"/*/links* 2>/dev/null\nexec podman "$@"\n')
    engine.chmod(0o755)
    agent = scripted("stat -c '%u %a' made > out.txt; touch made; chmod 4700 made")
    steps = [{"prompt": "one"}, {"prompt": "two"}]
    project.task("t", agent=agent, steps=steps, sandbox=container_sandbox(project, BARE))

    kept = project.run(env={"CODER_EVAL_CONTAINER_ENGINE": str(engine)}).workspace("t")

    assert (kept / "out.txt").read_text() == "0 4700\n"
    assert ((kept / "made").stat().st_uid, (kept / "made").stat().st_mode & 0o7777) == (1000, 0o700)


def test_limits_hold_and_an_out_of_memory_kill_is_named(project):
    def limited(**limits):
        return container_sandbox(project, BARE) | {"limits": limits}

    project.task("memory", agent=scripted("exec tail /dev/zero"), sandbox=limited(max_memory_mb=64))
    project.task("grader", succeeds("tail /dev/zero"), sandbox=limited(max_memory_mb=64))
    forks = "touch out.txt; sh -c 'for n in $(seq 40); do sleep 60 & done; rm out.txt' > /dev/null 2>&1; true"
    project.task("pids", agent=scripted(forks), sandbox=limited(max_pids=20))
    quota = "cat /sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu/cpu.cfs_quota_us | grep ^50000 && touch out.txt"
    project.task("cpus", agent=scripted(quota), sandbox=limited(max_cpus=0.5))

    run = project.run()

    killed = run.trial("memory")
    assert (killed["ending"], len(killed["iterations"])) == ("out_of_memory", 1)
    assert "out of memory" in run.trial("grader")["success_criteria_results"][0]["details"]
    assert (run.statuses["pids"], run.statuses["cpus"]) == ("SUCCESS", "SUCCESS")


def test_no_container_outlives_a_killed_run_and_other_runs_keep_theirs(project):
    project.task("t", agent=scripted("touch started; sleep 600"), sandbox=container_sandbox(project, BARE))
    scratch = project.root.parent / "tmp"
    with project.start("run", "tasks") as first:
        try:
            wait_for(lambda: any(scratch.glob("**/started")))
            wait_for(lambda: len(containers_of(project)) == 1)
            (running,) = containers_of(project)
            project.task("t", agent=scripted("touch out.txt"), sandbox=container_sandbox(project, BARE))
            assert project.run().code == 0
            assert containers_of(project) == [running]
            label = podman("inspect", "--format", '{{index .Config.Labels "coder-eval.run"}}', running).strip()
        finally:
            first.kill()
    wait_for(lambda: not containers_of(project))

    # What a kill leaves when it falls between the engine's making a container and starting it.
    podman("create", "--label", f"coder-eval.run={label}", BARE, "true")
    assert project.run().code == 0
    assert containers_of(project) == []


def test_the_hosts_claude_works_in_a_container_through_the_gateway(project):
    project.write("tasks/plugin/skills/greet/SKILL.md", "---\nname: greet\ndescription: Greets.\n---\nSay hello.\n")
    agent = {"type": "claude-code", "plugins": [{"path": "plugin"}]}
    cases = {
        "bridged": {"user": "dev"},
        "offline": {"network": "none", "working_dir": "/app", "setup": [{"command": "true"}]},
    }
    for name, docker in cases.items():
        criteria = succeeds("grep x note.txt"), exists("env.txt")
        project.task(name, *criteria, agent=agent, sandbox=container_sandbox(project, FULL, **docker))

    with ModelServer([skill("greet"), write("note.txt", "x\n"), bash("env > env.txt"), "Done"]) as server:
        run = project.run(env={**server.env, "PATH": agent_path("claude-code")})

    assert run.statuses == dict.fromkeys(cases, "SUCCESS")
    turns = [run.trial(name)["iterations"][0] for name in cases]
    assert {(turn["usage_source"], turn["tool_calls"], turn["failed_tool_calls"]) for turn in turns} == {
        ("gateway", 3, 0)
    }
    assert sum(turn["token_usage"]["output_tokens"] for turn in turns) == server.tokens().output
    assert "ANTHROPIC_BASE_URL=http://127.0.0.1" in (run.workspace("bridged") / "env.txt").read_text()


def test_the_images_own_cli_wins_and_one_that_cannot_start_fails_the_preflight(project):
    project.write("tasks/image/claude", "#!/bin/sh\necho 9.9.9\n").chmod(0o755)
    project.write("tasks/image/Dockerfile", f"FROM {BARE}\nCOPY claude /usr/bin/\n")
    env = {"ANTHROPIC_API_KEY": "dummy-key-for-a-test", "PATH": agent_path("claude-code")}
    agent = {"type": "claude-code"}

    project.task("t", agent=agent, sandbox=container_sandbox(project, dockerfile_path="image/Dockerfile"))
    with ModelServer(["Done"]) as server:
        assert project.run(env=env | server.env).trial("t")["harness_version"] == "9.9.9"

    project.task("t", agent=agent, sandbox=container_sandbox(project, BARE))
    refused = project.run(env=env)
    assert refused.code == 2
    assert "install it in the image" in refused.stderr


def test_a_cli_that_is_a_node_script_gets_the_hosts_node_and_certificates(project):
    project.task("t", agent={"type": "gemini", "model": "gemini-2.5-pro"}, sandbox=container_sandbox(project))
    with ModelServer([bash('grep -q CERTIFICATE "$SSL_CERT_FILE" && touch out.txt'), "Done"]) as server:
        assert project.run(env={**server.env, "PATH": agent_path("gemini", as_installed=True)}).code == 0


def test_a_cli_gets_the_hosts_search_program_or_is_refused_where_it_cannot_download_it(project):
    project.write("bin/opencode", '#!/bin/sh\n[ "$1" = --version ] || rg\n').chmod(0o755)
    search = project.write("bin/rg", "#!/bin/sh\ntouch out.txt\n")
    search.chmod(0o755)
    env = {"ANTHROPIC_API_KEY": "dummy-key-for-a-test", "PATH": f"{search.parent}:{project.env['PATH']}"}
    agent = {"type": "opencode", "model": "anthropic/claude-sonnet-4-6"}
    project.task("t", agent=agent, sandbox=container_sandbox(project, BARE, network="none"))

    assert (project.run(env=env).workspace("t") / "out.txt").exists()

    search.write_text("#!/bin/sh\nexit 127\n")
    refused = project.run(env=env)
    assert (refused.code, "need `rg`" in refused.stderr) == (2, True)


def test_an_engine_that_adds_an_init_process_is_overruled_or_else_refused(project):
    project.task("t", agent=scripted("touch out.txt"), sandbox=container_sandbox(project, BARE))
    init = project.write("init", '#!/bin/sh\nshift; "$@"; exit\n')
    # As a default, it comes before our flags. `FORCED` drops ours.
    script = f"""#!/bin/bash
[ "$1" = run ] || exec podman "$@"
shift; [ -z "$FORCED" ] || set -- "${{@/--init=false/--init}}"
exec podman run --init --init-path={init} "$@"
"""
    engine = project.write("engine", script)
    for program in (init, engine):
        program.chmod(0o755)
    env = {"CODER_EVAL_CONTAINER_ENGINE": str(engine)}

    assert project.run(env=env).code == 0
    refused = project.run(env=env | {"FORCED": "1"})
    assert (refused.code, "own PID namespace" in refused.stderr) == (2, True)


def test_podman_is_used_when_docker_does_not_answer(project):
    project.task("t", agent=scripted("touch out.txt"), sandbox=container_sandbox(project, BARE))
    project.write("bin/docker", "#!/bin/sh\necho no daemon >&2; exit 1\n").chmod(0o755)
    env = {"PATH": f"{project.root}/bin:{project.env['PATH']}"}
    assert project.run(env=env | {"CODER_EVAL_CONTAINER_ENGINE": ""}).code == 0
    assert "no daemon" in project.run(env=env | {"CODER_EVAL_CONTAINER_ENGINE": "docker"}).stderr


def test_a_machine_with_no_engine_is_told_so(project):
    project.task("t", sandbox={"driver": "docker"})
    (tools := project.root / "bin").mkdir()
    (tools / "sh").symlink_to(shutil.which("sh"))
    run = project.run(env={"PATH": str(tools)})
    assert run.code == 2
    assert "docker or podman" in run.stderr
