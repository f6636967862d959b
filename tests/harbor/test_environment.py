"""A Harbor task's networks, skills and MCP servers. Every server here is a mock on loopback, or a sidecar."""

import json
import os
import threading
from http.server import ThreadingHTTPServer
from ipaddress import ip_network
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coder_eval.harnesses import HARNESSES
from coder_eval.spec.network import HostPattern
from coder_eval.testing import ModelServer, bash, mcp, skill
from tests.agents import agent_path
from tests.containers import FULL, container_sandbox
from tests.harbor import remote_mcp_server
from tests.harbor.harbor_files import harbor_task, rewarding, with_compose
from tests.project import exists
from tests.sandboxes.registry import registry

MODELS = {"opencode": "anthropic/claude-sonnet-4-6", "pi": "anthropic/claude-sonnet-4-6"}
OFFLINE = {"network_mode": "no-network"}
PUBLIC = {"network_mode": "public"}


def allowing(*hosts):
    return {"network_mode": "allowlist", "allowed_hosts": list(hosts)}


def test_each_phase_and_step_has_the_network_that_harbor_gives_it(project):
    container_sandbox(project)
    with registry() as server:
        # A route to the outside shows the public network, with no request sent there.
        probe = f"""ip route | grep -q default && echo public && exit
        for host in a.localhost b.sub.localhost sub.localhost 127.0.0.1; do
            [ "$http_proxy" ] && wget -qO /dev/null http://$host:{server.server_port} 2>/dev/null && echo $host
        done"""

        def note(phase):
            return f"echo {phase}: $({probe}) >> /tmp/seen"

        tests = f"{note('tests')}; cp /tmp/seen /logs/verifier; echo 1 > /logs/verifier/reward.txt"
        files = {"instruction.md": note("agent"), "tests/test.sh": tests}
        harbor_task(project, "whole", files, environment=allowing("A.localhost.", "*.sub.localhost", "::1"))
        harbor_task(project, "agent-only", files, agent=allowing("127.0.0.0/30"))
        harbor_task(project, "wide", files, agent=allowing("0.0.0.0/0", "127.0.0.1"), verifier=OFFLINE)
        for step in ("one", "two"):
            files |= {f"steps/{step}/instruction.md": note(step), f"steps/{step}/workdir/setup.sh": note("setup")}
        steps = [{"name": "one", "agent": PUBLIC, "verifier": allowing("a.localhost")}, {"name": "two"}]
        environment = {"docker_image": FULL, **allowing("sub.localhost")}
        harbor_task(project, "steps", files, environment=environment, agent=OFFLINE, verifier=PUBLIC, steps=steps)

        run = project.run("--type", "command", "-D", "agent.command=cat | sh")

    def seen(task):
        return max((path.read_text().splitlines() for path in run.run_dir.glob(f"*/{task}/**/seen")), key=len)

    assert seen("whole") == ["agent: a.localhost b.sub.localhost", "tests: a.localhost b.sub.localhost"]
    assert seen("agent-only") == ["agent: 127.0.0.1", "tests: public"]
    assert seen("wide") == ["agent:", "tests:"]
    setup = "setup: sub.localhost"
    assert seen("steps") == [setup, "one: public", "tests: a.localhost", setup, "two:", "tests: public"]


@given(st.ip_addresses(), st.integers(0, 32), st.ip_addresses())
def test_a_range_covers_its_addresses_and_no_name(inside, bits, other):
    network = ip_network((inside, bits), strict=False)
    pattern = HostPattern.parse(str(network))

    for address in (inside, other):
        plain = getattr(address, "ipv4_mapped", None) or address
        if not plain.is_loopback and not plain.is_unspecified:
            assert pattern.matches(address.exploded, 443) == (address in network)
    assert not pattern.matches(f"{inside}.example.com", 443)


@pytest.mark.exhaustive
def test_each_harness_reaches_an_mcp_server_by_the_transports_that_it_declares(project):
    names = ["claude-code", "codex", "opencode", "pi", "gemini", "antigravity"]
    folders = [agent_path(name).removesuffix(os.environ["PATH"]) for name in names]
    scripts = {}
    with ThreadingHTTPServer(("127.0.0.1", 0), remote_mcp_server.Handler) as remote:
        threading.Thread(target=remote.serve_forever, args=(0.02,), daemon=True).start()
        for name in names:
            servers = {}
            for transport in HARNESSES[name].mcp_transports:
                url = f"http://127.0.0.1:{remote.server_port}/{'mcp' if transport == 'http' else 'sse'}"
                servers[transport] = {
                    "url": url,
                    "transport": transport,
                    "headers": {"X-Caller": "${WHO} " + transport},
                }
            agent = {"type": name, "model": MODELS.get(name), "mcp_servers": servers, "allowed_tools": ["Bash"]}
            project.task(name, exists("out.txt"), initial_prompt=f"Do <{name}>.", agent=agent)
            scripts[f"<{name}>"] = [*(mcp(server, "whoami") for server in servers), bash("touch out.txt"), "Done."]
        with ModelServer(scripts) as server:
            run = project.run(env=server.env | {"PATH": "".join([*folders, os.environ["PATH"]]), "WHO": "Ada"})
        remote.shutdown()

    assert run.statuses == dict.fromkeys(names, "SUCCESS")
    for name in names:
        told = "\n".join(server.requests(f"<{name}>")[-1].results)
        assert [each for each in HARNESSES[name].mcp_transports if f"You are Ada {each}" not in told] == [], name


def test_an_agent_gets_the_images_skills_and_a_sidecars_tools_with_no_network(project):
    with_compose(project)
    check = "import socket; socket.create_connection(('127.0.0.1', 8000))"
    sidecar = {
        "image": FULL,
        "command": ["python3", "/server.py", "8000"],
        "volumes": ["./server.py:/server.py"],
        "healthcheck": {"test": ["CMD", "python3", "-c", check]},
    }
    files = {
        "environment/Dockerfile": f"FROM {FULL}\nCOPY skills /opt/skills\n",
        "environment/skills/greet/SKILL.md": "---\nname: greet\ndescription: Greets.\n---\nSay ahoy.\n",
        "environment/docker-compose.yaml": json.dumps({"services": {"tools": sidecar}}),
        "environment/server.py": Path(remote_mcp_server.__file__).read_text(),
        "tests/test.sh": rewarding("test -f /etc/done"),
    }
    servers = [{"name": "My tools", "url": "http://tools:8000/sse", "headers": {"X-Caller": "Ada"}}]
    environment = {"docker_image": None, "skills_dir": "/opt/skills", "mcp_servers": servers, **OFFLINE}
    harbor_task(project, "t", files, environment=environment)

    with ModelServer([skill("greet"), mcp("My_tools", "whoami"), bash("touch /etc/done"), "Done."]) as server:
        run = project.run(env=server.env | {"PATH": f"{agent_path('claude-code')}:{project.env['PATH']}"})

    assert run.statuses == {"t": "SUCCESS"}
    (turn,) = run.trial("t")["iterations"]
    assert (turn["tool_calls"], turn["failed_tool_calls"]) == (3, 0)
    assert "WebSearch" not in json.dumps(server.requests()[0].body)
    assert "You are Ada" in "\n".join(server.requests()[-1].results)


def test_a_harness_that_cannot_take_a_server_is_rejected_and_the_oracle_ignores_it(project):
    container_sandbox(project)
    servers = [
        {"name": "old", "url": "http://tools:8000/sse", "headers": {"Authorization": "Bearer ${NOT_SET}"}},
        {"name": "local", "transport": "stdio", "command": "serve", "args": ["--quiet"]},
    ]
    files = {"solution/solve.sh": "touch /etc/done"}
    harbor_task(project, "t", files, environment={"mcp_servers": servers, "skills_dir": "/skills"})

    refused = project.cli("compile", "tasks", "--type", "codex", "-o", "plan.json")
    assert (refused.code, "cannot reach the MCP server `old` over `sse`" in refused.stderr) == (2, True)
    assert project.run("--type", "oracle").statuses == {"t": "SUCCESS"}
