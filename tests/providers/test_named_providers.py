"""`providers:` and `model: lab/NAME`, with the real CLIs and the judges' client against the scripted server."""

import base64
import json
import os

import pytest

from coder_eval.providers.models import Image, Models, Prompt, PromptMessage
from coder_eval.providers.prices import Prices
from coder_eval.providers.router import Router
from coder_eval.providers.spending import Spending
from coder_eval.spec.providers import Provider
from coder_eval.testing import Call, ModelServer, Reply, Tokens, bash
from tests.agents import agent_path
from tests.criteria.helpers import criterion, stored_text
from tests.harnesses.real import Session
from tests.project import Project, scripted, succeeds

KEY = "dummy-key-of-the-lab"
PROTOCOLS = {"anthropic": "anthropic", "openai-chat": "chat", "openai-responses": "responses", "gemini": "gemini"}
SPOKEN = [
    ("claude-code", "anthropic"),
    ("claude-code", "openrouter"),
    ("codex", "openai-responses"),
    ("gemini", "gemini"),
    ("antigravity", "gemini"),
    *(("pi", provider) for provider in (*PROTOCOLS, "ollama", "openrouter")),
    *(("opencode", provider) for provider in (*PROTOCOLS, "openrouter")),
]
VERDICT = Reply(Call("submit_verdict", {"score": 1, "rationale": "fine", "findings": []}))


def providers_at(url):
    """One provider for each API, named `lab-<api>`."""
    providers = {}
    for api in PROTOCOLS:
        address = f"{url}/lab/v1" if api.startswith("openai") else f"{url}/lab"
        providers[f"lab-{api}"] = {"api": api, "base_url": address, "key": "LAB_ACCESS"}
    return providers


def write_experiment(project, providers):
    experiment = {"experiment_id": "lab", "providers": providers, "variants": [{"variant_id": "default"}]}
    return project.write("lab.yaml", experiment)


def credentials(request):
    names = ("authorization", "x-api-key", "x-goog-api-key")
    return {request.headers[name].removeprefix("Bearer ") for name in names if name in request.headers}


@pytest.fixture(scope="module")
def agents(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("named"))
    path = os.pathsep.join(agent_path(name) for name in ("pi", "claude-code", "codex", "gemini", "antigravity"))
    path += os.pathsep + agent_path("opencode", as_installed=True)
    script = [bash("env > out.txt; grep -rh 'key-of-th[e]' ~ >> out.txt"), "Done."]
    with ModelServer() as server:
        session = Session(project, server, {})
        for harness, provider in SPOKEN:
            name = f"lab-{provider}" if provider in PROTOCOLS else provider
            model = f"{name}/house-model" if provider == "gemini" else f"{name}/team/house-model:7b"
            session.task(f"{harness}.{provider}", script, {"type": harness, "model": model})
        session.task("pi.claude", script, {"type": "pi", "model": "openrouter/anthropic/claude-sonnet-4.6"})
        env = {
            "PATH": path,
            "LAB_ACCESS": KEY,
            "OPENROUTER_API_KEY": KEY,
            "OPENROUTER_BASE_URL": f"{server.url}/lab/v1",
            "OLLAMA_HOST": f"{server.url}/lab",
        }
        experiment = write_experiment(project, providers_at(server.url))
        session.outcome = project.run("-e", experiment, "-j", "3", env=server.env | env)
    return session


@pytest.mark.parametrize(("harness", "provider"), SPOKEN)
def test_an_agent_reaches_the_provider_through_the_gateway_and_never_has_its_key(agents, harness, provider):
    name = f"{harness}.{provider}"
    trial, request = agents.trial(name), agents.request(name)
    built_in_protocol = "anthropic" if harness == "claude-code" else "chat"

    assert trial["final_status"] == "SUCCESS"
    assert (request.protocol, request.path[:5]) == (PROTOCOLS.get(provider, built_in_protocol), "/lab/")
    assert request.model == ("house-model" if provider == "gemini" else "team/house-model:7b")
    assert credentials(request) == (set() if provider == "ollama" else {KEY})
    assert Tokens.of(trial["total_token_usage"]) == agents.server.tokens(f"[{name}]")
    assert trial["total_token_usage"]["total_cost_usd"] is None
    assert f"{agents.server.url}/lab" in trial["setting"]["agent"]["models"][0]
    seen = (agents.outcome.workspace(name) / "out.txt").read_text()
    assert "PATH=" in seen
    assert KEY not in seen
    assert not trial["redactions"] or not trial["redactions"]["workspace"]


def test_pi_speaks_anthropics_api_to_openrouter_for_claude(agents):
    request = agents.request("pi.claude")
    assert agents.trial("pi.claude")["final_status"] == "SUCCESS"
    assert (request.path.partition("?")[0], credentials(request)) == ("/lab/v1/messages", {KEY})


def test_each_route_is_printed_without_its_key(agents):
    route = f"codex reaches team/house-model:7b at {agents.server.url}/lab/v1 (openai-responses), with LAB_ACCESS"
    assert route in agents.outcome.stderr
    assert KEY not in stored_text(agents.outcome)


def test_judges_and_the_simulator_ask_every_provider_and_another_address_regrades(project):
    models = {f"lab-{api}/grader": protocol for api, protocol in PROTOCOLS.items()}
    models |= {"gpt-5.5": "responses", "google/gemini-3.8-flash": "gemini", "ollama/grader": "chat"}
    for number, model in enumerate(models):
        judge = criterion("llm_judge", prompt=f"<{model}>", include_agent_output=True, model=model)
        project.task(f"judged-{number}", judge, agent=scripted("echo Done"))
        user = {"enabled": True, "persona": f"<{model}>", "goal": "g", "model": model}
        project.task(f"dialog-{number}", succeeds("true"), agent=scripted("echo Done"), simulation=user)

    with ModelServer(lambda request: VERDICT if request.tools else "<<<END>>>") as server:
        env = server.env | {"LAB_ACCESS": KEY, "OLLAMA_HOST": server.url}
        providers = providers_at(server.url)
        run = project.run("-e", write_experiment(project, providers), env=env)
        requests = server.requests()
        providers["lab-anthropic"]["base_url"] += "/moved"
        again = project.run("-e", write_experiment(project, providers), "--reuse", run.run_dir, env=env)

    assert (run.code, again.code) == (0, 0)
    for number, (model, protocol) in enumerate(models.items()):
        asked = [request for request in requests if f"<{model}>" in request.system]
        key = {KEY} if model.startswith("lab") else {server.key}
        expected = (protocol, model.rpartition("/")[2], set() if model.startswith("ollama") else key)
        assert [(each.protocol, each.model, credentials(each)) for each in asked] == [expected] * 2
        usage = run.trial(f"judged-{number}")["judge_usage"]
        assert (usage["input_tokens"], usage["output_tokens"], usage["cache_read_input_tokens"]) == (660, 30, 500)
        assert usage["cost_complete"] == ("grader" not in model)
    assert [request.path for request in server.requests()[len(requests) :]] == ["/lab/moved/v1/messages"] * 2


@pytest.mark.anyio
@pytest.mark.parametrize("api", PROTOCOLS)
async def test_a_prompt_keeps_its_parts_in_order_and_an_answer_says_what_cut_it_short(api):
    image = Image("image/png", b"\x89PNG pixels")
    prompt = Prompt(model=f"lab-{api}/m", system="s", messages=[PromptMessage("user", ["before", image, "after"])])
    replies = [Reply("Whole.", thinking="Hidden."), Reply("Hal", ending="max_tokens"), Reply("", ending="refusal")]
    with ModelServer(lambda _: replies.pop(0)) as server:
        declared = {name: Provider(**keys) for name, keys in providers_at(server.url).items()}
        models = Models(Router({"LAB_ACCESS": KEY}, declared=declared), Prices({}), Spending())
        answers = [await models.ask(prompt, spent=[].append) for _ in range(3)]
        await models.aclose()

    sent = json.dumps(server.requests()[0].body)
    assert sent.index("before") < sent.index(base64.b64encode(image.data).decode()) < sent.index("after")
    assert "image/png" in sent
    assert answers[0].text == "Whole."
    assert [answer.cut_short_by for answer in answers] == [None, "max_tokens", "refusal"]


def test_a_harness_that_cannot_speak_the_api_and_a_misspelt_provider_do_not_compile(project):
    project.task("codex", agent={"type": "codex", "model": "lab-openai-chat/m"})
    project.task("gemini", agent={"type": "gemini", "model": "ollama/m"})
    project.task("command", agent=scripted("true") | {"model": "lab-gemini/m"})
    project.task("typo", agent={"type": "claude-code", "model": "lab-antropic/m"})
    project.task("judge", criterion("agent_judge", prompt="p", agent={"type": "claude-code", "model": "lab-gemini/m"}))

    refused = project.cli("plan", "tasks", "-e", write_experiment(project, providers_at("http://127.0.0.1:1")))

    assert refused.code == 2
    for harness in ("codex", "gemini", "command", "claude-code"):
        assert f"harness `{harness}` cannot speak" in refused.stderr
    assert "did you mean `lab-anthropic`?" in refused.stderr


def test_a_provider_holds_no_secret_and_its_missing_key_stops_the_run(project):
    project.task("judged", criterion("llm_judge", prompt="p", files=["a"], model="lab/m"))
    wrong = {"api": "openai-chat", "base_url": "http://me:password@127.0.0.1:1", "key": "sk-a-value"}
    refused = project.run("-e", write_experiment(project, {"lab": wrong}))
    assert (refused.code, "no password" in refused.stderr, "name of a variable" in refused.stderr) == (2, True, True)

    right = wrong | {"base_url": "http://127.0.0.1:1", "key": "LAB_ACCESS"}
    refused = project.run("-e", write_experiment(project, {"lab": right}))
    assert (refused.code, "the provider `lab` needs LAB_ACCESS" in refused.stderr) == (2, True)


def test_a_run_on_a_named_provider_replays_without_its_key(project):
    agent = {"type": "pi", "model": "lab-openai-chat/m", "thinking_level": "high"}
    project.task("recorded", agent=agent)
    env = {"PATH": agent_path("pi")}
    with ModelServer([bash("touch out.txt"), "Done."]) as server:
        experiment = write_experiment(project, providers_at(server.url))
        recorded = project.run("-e", experiment, "--record", env=env | {"LAB_ACCESS": KEY})
        replayed = project.run("-e", experiment, "--replay", recorded.run_dir, env=env)

    assert (recorded.code, replayed.code) == (0, 0)
    assert [request.body["reasoning_effort"] for request in server.requests()] == ["high"] * 2


def test_a_proxy_gets_its_own_token_and_not_the_anthropic_key(project):
    judge = criterion("llm_judge", prompt="p", include_agent_output=True)
    project.task("proxied", judge, agent={"type": "claude-code"})
    with ModelServer(lambda request: VERDICT if "submit_verdict" in request.tools else "Done.") as server:
        run = project.run(env=server.env | {"PATH": agent_path("claude-code"), "ANTHROPIC_AUTH_TOKEN": KEY})

    assert run.code == 0
    assert [credentials(request) for request in server.requests()] == [{KEY}] * 2
