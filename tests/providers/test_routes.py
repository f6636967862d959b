import pytest

from coder_eval.errors import BadInput
from coder_eval.providers.models import Models
from coder_eval.providers.prices import Prices
from coder_eval.providers.router import Router, chosen_backend
from coder_eval.providers.routes import secrets_in
from coder_eval.providers.spending import Spending
from coder_eval.spec.judging import ApiRoute, CheckerContext
from coder_eval.spec.providers import Provider


def target(provider, backend, env, model=None):
    return Router(env, backend).target(model, provider)


@pytest.mark.parametrize(
    ("model", "region", "expected"),
    [
        ("claude-sonnet-4-6", "eu-west-1", "eu.anthropic.claude-sonnet-4-6"),
        ("anthropic.claude-sonnet-4-6", "ap-southeast-2", "au.anthropic.claude-sonnet-4-6"),
        ("claude-haiku-4-5", "us-east-1", "us.anthropic.claude-haiku-4-5-20251001-v1:0"),
        ("claude-haiku-4-5-20251001", "ap-northeast-1", "jp.anthropic.claude-haiku-4-5-20251001-v1:0"),
        ("claude-sonnet-4", "ap-northeast-1", "apac.anthropic.claude-sonnet-4-20250514-v1:0"),
        ("claude-sonnet-4-5", "us-gov-west-1", "us-gov.anthropic.claude-sonnet-4-5-20250929-v1:0"),
        ("claude-opus-4-6", "us-west-2", "us.anthropic.claude-opus-4-6-v1"),
        *((whole, "us-east-1", whole) for whole in ("global.anthropic.claude-x", "us-gov.anthropic.x", "arn:aws:x")),
    ],
)
def test_bedrock_gets_a_published_id_or_the_one_that_was_written(model, region, expected):
    assert target("anthropic", "bedrock", {"AWS_REGION": region}, model).model_id() == expected


@pytest.mark.parametrize(
    ("model", "region"),
    [
        ("sonnet", "us-east-1"),
        ("claude-x-20251001", "us-east-1"),
        ("claude-sonnet-4.6", "us-east-1"),
        ("claude-sonnet-4-6", "ap-south-1"),
        ("claude-opus-4-1", "eu-west-1"),
    ],
)
def test_no_bedrock_id_is_guessed(model, region):
    with pytest.raises(BadInput, match="write the whole id"):
        target("anthropic", "bedrock", {"AWS_REGION": region}, model).model_id()


@pytest.mark.parametrize(
    ("model", "backend", "env", "expected"),
    [
        ("us-gov.anthropic.claude-x", "direct", {}, "claude-x"),
        (None, "bedrock", {"BEDROCK_MODEL": "us.anthropic.claude-y"}, "us.anthropic.claude-y"),
        ("us.anthropic.claude-x-v1:0", "direct", {}, "claude-x"),
        ("anthropic.claude-x", "vertex", {}, "claude-x"),
        ("claude-x", "direct", {"ANTHROPIC_MODEL": "claude-y"}, "claude-x"),
        (None, "direct", {"BEDROCK_MODEL": "claude-y"}, None),
        (None, "litellm", {"LITELLM_MODEL": "anthropic.anything-v2"}, "anthropic.anything-v2"),
    ],
)
def test_a_model_is_named_as_its_backend_knows_it(model, backend, env, expected):
    assert target("anthropic", backend, env, model).model_id() == expected


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"CLAUDE_CODE_USE_BEDROCK": "0"}, "direct"),
        ({"CLAUDE_CODE_USE_VERTEX": "true"}, "vertex"),
        ({"CLAUDE_CODE_USE_VERTEX": "1", "CLAUDE_CODE_USE_FOUNDRY": "1"}, "foundry"),
        ({"CLAUDE_CODE_USE_FOUNDRY": "1", "CLAUDE_CODE_USE_BEDROCK": "1"}, "bedrock"),
        ({"CLAUDE_CODE_USE_BEDROCK": "1", "API_BACKEND": "direct"}, "direct"),
    ],
)
def test_claude_codes_switches_choose_the_backend_in_its_own_order(env, expected):
    assert chosen_backend(env) == expected


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("", "http://127.0.0.1:11434/v1"),
        ("box", "http://box:11434/v1"),
        (":9", "http://127.0.0.1:9/v1"),
        ("https://box/", "https://box/v1"),
    ],
)
def test_ollama_is_found_as_its_own_client_finds_it(host, expected):
    route = Router({"OLLAMA_HOST": host}).target("ollama/qwen3:8b", None, ["openai-chat"]).route()
    assert route.base_url == expected


def test_nothing_falls_back_to_anthropic_that_was_meant_for_another_provider():
    with pytest.raises(BadInput, match="CLAUDE_CODE_USE_MANTLE"):
        chosen_backend({"CLAUDE_CODE_USE_MANTLE": "1"})
    router = Router({}, declared={"lab": Provider(api="gemini", base_url="http://lab")})
    with pytest.raises(BadInput, match="needs the API `gemini`"):
        router.target("lab/m", "anthropic", ["anthropic"])


def test_litellm_keeps_its_own_names_for_models():
    found = Router({}, "litellm").target("ollama/qwen3", "anthropic", ["anthropic"])
    assert (found.backend, found.model_id()) == ("litellm", "ollama/qwen3")


def test_a_route_has_a_clean_address_and_keeps_its_key_out_of_its_repr():
    route = target(
        "openai", "bedrock", {"OPENAI_API_KEY": "the-key\n", "OPENAI_BASE_URL": "http://proxy:1/v1/"}
    ).route()
    assert (route.protocol, route.base_url, route.key) == ("openai", "http://proxy:1/v1", "the-key")
    assert "the-key" not in repr(route)


@pytest.mark.parametrize("provider", ["anthropic", "openrouter", None])
def test_there_is_no_route_without_a_key_of_that_provider(provider):
    assert target(provider, "direct", {"ANTHROPIC_API_KEY": " ", "OPENAI_API_KEY": "the-key"}).route() is None


@pytest.mark.parametrize("address", ["localhost:4000", "ftp://host", "http://", "http://host:port", "http://[::1"])
def test_a_bad_address_is_refused_by_its_variables_name(address):
    with pytest.raises(BadInput, match="ANTHROPIC_BASE_URL"):
        target("anthropic", "direct", {"ANTHROPIC_API_KEY": "the-key", "ANTHROPIC_BASE_URL": address}).route()


def test_credentials_are_told_from_other_variables_by_name():
    secret = ["X_API_KEY", "AWS_BEARER_TOKEN_BEDROCK", "AWS_SECRET_ACCESS_KEY", "HF_TOKEN", "DB_PASSWORD", "PGPASSWORD"]
    plain = ["PATH", "MAX_THINKING_TOKENS", "MONKEY", "TOKENIZERS_PARALLELISM", "SSH_KEY_PATH"]
    env = {name: f"value of {name}" for name in secret + plain} | {"SHORT_TOKEN": "1"}
    assert sorted(secrets_in(env)) == sorted(f"value of {name}" for name in secret)


@pytest.mark.parametrize(
    ("provider", "backend", "env", "expected"),
    [
        ("anthropic", "direct", {}, "https://api.anthropic.com"),
        ("openai", "bedrock", {"OPENAI_BASE_URL": "http://me:pw@proxy:81/v1/?key=k#f"}, "http://proxy:81/v1"),
        ("anthropic", "bedrock", {"AWS_REGION": "eu-west-1"}, "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        ("anthropic", "litellm", {"LITELLM_BASE_URL": "http://proxy/"}, "http://proxy"),
        ("anthropic", "vertex", {"CLOUD_ML_REGION": "global"}, "https://aiplatform.googleapis.com/v1"),
        ("anthropic", "foundry", {"ANTHROPIC_FOUNDRY_RESOURCE": "r"}, "https://r.services.ai.azure.com/anthropic"),
        ("anthropic", "bedrock", {"AWS_REGION": "[eu"}, None),
        ("anthropic", "litellm", {}, None),
        ("google", "direct", {"GOOGLE_GEMINI_BASE_URL": "http://[oops"}, None),
        ("acme", "direct", {}, None),
        (None, "direct", {}, None),
    ],
)
def test_an_endpoint_needs_no_key_and_holds_no_secret(provider, backend, env, expected):
    assert target(provider, backend, env).endpoint() == expected


def test_the_judges_endpoint_follows_their_own_route():
    env = {"LITELLM_BASE_URL": "http://agents", "JUDGES": "http://me:pw@judges"}
    models = Models(Router(env, "litellm"), Prices({}), Spending())
    route = ApiRoute(route="litellm", model="m", env_params={"api_base": "JUDGES", "api_key": "UNSET"})

    assert models.target("m").endpoint() == "https://api.anthropic.com"
    assert models.target("m", CheckerContext(api_route=route)).endpoint() == "http://judges"
