"""Bedrock, Vertex and Foundry with the vendors' real libraries, dummy credentials and servers on loopback."""

import hashlib
import hmac
import json
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import quote

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from coder_eval.testing import Call, Error, ModelServer, Reply, Tokens, bash
from tests.agents import agent_path
from tests.criteria.helpers import criterion, stored_text
from tests.project import scripted, succeeds

SECRET = "dummy-secret-of-the-cloud"
VERDICT = Reply(Call("submit_verdict", {"score": 1, "rationale": "fine", "findings": []}))
BEDROCK_HAIKU = "eu.anthropic.claude-haiku-4-5-20251001-v1:0"
NO_SECRET_IN_REACH = succeeds("grep -q PATH= out.txt && ! grep -q secret-of-the out.txt")


def answer(request):
    if "submit_verdict" in request.tools:
        return VERDICT
    if not request.tools:
        return "<<<END>>>"
    return "Done." if request.results else bash("env > out.txt; grep -rh 'secret-of-th[e]' ~ >> out.txt")


def add_agent(project, name, harness, model):
    project.task(name, NO_SECRET_IN_REACH, agent={"type": harness, "model": model}, initial_prompt=f"[{name}]")


def add_judge_and_simulator(project, model):
    judge = criterion("llm_judge", prompt="p", include_dialog=True, model=model)
    user = {"enabled": True, "persona": "p", "goal": "g", "model": model}
    project.task(f"{model}-asked", judge, agent=scripted("echo Done"), simulation=user, initial_prompt="[asked]")


def served(server, name):
    return [exchange for exchange in server.exchanges if f"[{name}]" in exchange.request.prompt]


def check_metered(run, server, *names):
    for name in names:
        usage = run.trial(name)["total_token_usage"]
        assert Tokens.of(usage) == Tokens.total(exchange.answer.tokens for exchange in served(server, name))
        assert usage["total_cost_usd"] > 0


def signed_by(request):
    """The key's id and the scope, if the signature is right by AWS's description of Signature Version 4."""
    pattern = r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    key_id, scope, names, signature = re.fullmatch(pattern, request.headers["authorization"]).groups()
    path, _, query = request.path.partition("?")
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    canonical = "\n".join(["POST", quote(path), query, headers, names, hashlib.sha256(request.raw_body).hexdigest()])
    text = ["AWS4-HMAC-SHA256", request.headers["x-amz-date"], scope, hashlib.sha256(canonical.encode()).hexdigest()]
    key = f"AWS4{SECRET}".encode()
    for part in [*scope.split("/"), "\n".join(text)]:
        key = hmac.digest(key, part.encode(), "sha256")
    assert key.hex() == signature
    return key_id, scope.partition("/")[2]


def test_bedrock_is_signed_for_with_the_profile_that_dotenv_names(project):
    project.write("../home/.aws/credentials", f"[team]\naws_access_key_id=TEAM\naws_secret_access_key={SECRET}\n")
    project.write("../home/.aws/config", "[profile team]\nregion=eu-west-1\n")
    project.write(".env", "CLAUDE_CODE_USE_BEDROCK=1\nAWS_PROFILE=team\n")
    add_agent(project, "named", "claude-code", "claude-haiku-4-5")
    add_agent(project, "alias", "claude-code", "haiku")
    for harness in ("pi", "opencode"):
        add_agent(project, harness, harness, f"amazon-bedrock/{BEDROCK_HAIKU}")
    add_judge_and_simulator(project, "claude-haiku-4-5")
    path = os.pathsep.join(agent_path(name, as_installed=True) for name in ("pi", "claude-code", "opencode"))

    with ModelServer(answer) as server:
        other_keys = {"AWS_ACCESS_KEY_ID": "OTHER", "AWS_SECRET_ACCESS_KEY": "other-dummy-secret"}
        run = project.run(env=server.env | other_keys | {"PATH": path, "ANTHROPIC_BEDROCK_BASE_URL": server.url})

    assert run.code == 0
    assert {request.model for request in server.requests()} == {BEDROCK_HAIKU}
    assert set(map(signed_by, server.requests())) == {("TEAM", "eu-west-1/bedrock/aws4_request")}
    check_metered(run, server, "named", "alias", "pi", "opencode")
    assert f"claude-code reaches {BEDROCK_HAIKU} at {server.url}, with the AWS profile `team`" in run.stderr


def test_a_session_token_that_bedrock_echoes_is_not_stored(project):
    token = "dummy-session-token"
    keys = {"Version": 1, "AccessKeyId": "ROLE", "SecretAccessKey": SECRET, "SessionToken": token}
    project.write("../home/keys.json", json.dumps(keys))
    project.write("../home/.aws/config", f"[default]\ncredential_process=cat {project.env['HOME']}/keys.json\n")
    add_agent(project, "agent", "claude-code", "claude-sonnet-4-6")
    add_judge_and_simulator(project, "claude-sonnet-4-6")

    with ModelServer(lambda request: Error(403, f"echo {request.headers['x-amz-security-token']}")) as server:
        env = {"PATH": agent_path("claude-code"), "ANTHROPIC_BEDROCK_BASE_URL": server.url}
        run = project.run("--backend", "bedrock", env=env)

    assert set(run.statuses.values()) == {"ERROR"}
    assert all("echo" in run.trial(name)["error_message"] for name in run.statuses)
    assert token not in stored_text(run)


@contextmanager
def google_token_server(issued):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            issued.append(SECRET)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"access_token": SECRET, "expires_in": 3600}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def service_account(token_uri):
    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    account = {"type": "service_account", "client_email": "evals@example.invalid", "private_key": pem.decode()}
    return json.dumps(account | {"token_uri": token_uri})


def test_vertex_serves_claude_and_gemini_on_one_token_of_a_service_account(project):
    add_agent(project, "claude", "claude-code", "claude-haiku-4-5@20251001")
    add_agent(project, "gemini", "gemini", "gemini-3.8-flash")
    add_judge_and_simulator(project, "claude-sonnet-4-6")
    add_judge_and_simulator(project, "gemini-3.8-flash")
    issued = []

    with ModelServer(answer) as server, google_token_server(issued) as token_uri:
        env = {
            "PATH": agent_path("claude-code") + os.pathsep + agent_path("gemini"),
            "HTTPS_PROXY": server.url,
            "GOOGLE_APPLICATION_CREDENTIALS": str(project.write("../home/account.json", service_account(token_uri))),
            "GOOGLE_CLOUD_PROJECT": "evals",
            "CLAUDE_CODE_USE_VERTEX": "1",
            "ANTHROPIC_VERTEX_BASE_URL": f"{server.url}/v1",
            "GOOGLE_GENAI_USE_VERTEXAI": "true",
            "GOOGLE_VERTEX_BASE_URL": server.url,
        }
        run = project.run(env=env)

    assert (run.code, len(issued), server.tunnels) == (0, 1, set())
    assert {request.headers["authorization"] for request in server.requests()} == {f"Bearer {SECRET}"}
    claude = "/v1/projects/evals/locations/us-east5/publishers/anthropic/models"
    gemini = "/v1beta1/projects/evals/locations/global/publishers/google/models"
    assert {request.path for request in server.requests()} == {
        f"{claude}/claude-haiku-4-5@20251001:streamRawPredict",
        f"{claude}/claude-sonnet-4-6:rawPredict",
        f"{gemini}/gemini-3.8-flash:streamGenerateContent?alt=sse",
        f"{gemini}/gemini-3.8-flash:generateContent",
    }
    check_metered(run, server, "claude", "gemini")


@pytest.mark.parametrize("credential", ["key", "login"])
def test_foundry_takes_a_key_or_the_azure_clis_login(project, credential):
    token = {"accessToken": SECRET, "expires_on": 4_102_444_800}
    az = project.write("../bin/az", f"#!/bin/sh\necho '{json.dumps(token)}'\n")
    az.chmod(0o755)
    add_agent(project, "claude", "claude-code", "claude-sonnet-4-6")
    add_judge_and_simulator(project, "claude-sonnet-4-6")

    with ModelServer(answer) as server:
        env = {
            "PATH": f"{az.parent}{os.pathsep}{agent_path('claude-code')}",
            "CLAUDE_CODE_USE_FOUNDRY": "1",
            "ANTHROPIC_FOUNDRY_BASE_URL": f"{server.url}/anthropic",
            "ANTHROPIC_FOUNDRY_API_KEY": SECRET if credential == "key" else "",
        }
        run = project.run(env=server.env | env)

    sent = {(each.headers.get("x-api-key"), each.headers.get("authorization")) for each in server.requests()}
    assert run.code == 0
    assert sent == ({(SECRET, None)} if credential == "key" else {(None, f"Bearer {SECRET}")})
    assert {request.path.partition("?")[0] for request in server.requests()} == {"/anthropic/v1/messages"}
    check_metered(run, server, "claude")


KEYS = {"AWS_ACCESS_KEY_ID": "KEY", "AWS_SECRET_ACCESS_KEY": SECRET}


@pytest.mark.parametrize(
    ("model", "arguments", "env", "cause"),
    [
        ("claude-new-9", ["-b", "bedrock"], KEYS, "Bedrock's id for `claude-new-9` is not known"),
        ("sonnet", ["-b", "bedrock"], {"AWS_PROFILE": "gone"}, "(gone) could not be found"),
        ("sonnet", ["-b", "bedrock", "--no-gateway"], KEYS, "only the gateway can sign"),
        ("sonnet", ["-b", "vertex"], {"ANTHROPIC_VERTEX_PROJECT_ID": "p"}, "gcloud auth application-default login"),
    ],
)
def test_a_cloud_that_cannot_be_reached_stops_the_run_before_it_starts(project, model, arguments, env, cause):
    add_agent(project, "claude", "claude-code", model)
    with ModelServer() as server:
        addresses = dict.fromkeys(("ANTHROPIC_BEDROCK_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL"), server.url)
        run = project.run(*arguments, env=env | addresses | {"PATH": agent_path("claude-code")})
    assert (run.code, cause in run.stderr, server.requests()) == (2, True, [])
