"""A provider's error means the same in an agent's stream, at the gateway and to a judge."""

import json

import pytest
from aiohttp import web

from coder_eval.harnesses.process.reported_errors import reported_fault
from coder_eval.providers.errors import ProviderFault, retry_after
from coder_eval.providers.models import Models, Prompt, PromptMessage, TooLong
from coder_eval.providers.router import Router
from coder_eval.providers.spending import Spending
from tests.providers.gateways import KEY, MODEL, PRICES, gateway, provider

pytestmark = pytest.mark.anyio

CHECK_BILLING = "You exceeded your current quota, please check your plan and billing details."
ERRORS = [
    # The status, the error, its kind, and whether a retry can help.
    (429, {"type": "rate_limit_error"}, "rate_limit", True),
    (429, {"status": "RESOURCE_EXHAUSTED", "message": CHECK_BILLING}, "rate_limit", True),
    (429, {"details": [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}]}, "rate_limit", False),
    (429, {"message": "Request too large for gpt-5 on tokens per min"}, "rate_limit", False),
    (429, {"code": "insufficient_quota", "message": CHECK_BILLING}, "billing", False),
    (429, {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}, "billing", False),
    (429, {"code": "project_spend_limit_exceeded"}, "billing", False),
    (400, {"message": "You have reached your specified workspace API usage limits."}, "billing", False),
    (400, {"message": "Your credit balance is too low"}, "billing", False),
    (402, {}, "billing", False),
    (401, {"type": "authentication_error"}, "auth", False),
    (403, {}, "auth", False),
    (400, {"status": "INVALID_ARGUMENT", "details": [{"reason": "API_KEY_INVALID"}]}, "auth", False),
    (529, {"type": "overloaded_error"}, "outage", True),
    (500, {}, "outage", True),
    (424, {"message": "the model failed"}, "outage", True),
    (400, {"message": "prompt is too long: 214253 tokens > 200000 maximum"}, "context_too_long", False),
    (413, {}, "context_too_long", False),
    (400, {"message": "tools.0: `billing_lookup` needs an api_key property"}, "bad_request", False),
    (404, {"type": "not_found_error"}, "bad_request", False),
]


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def fault_at_the_gateway(url):
    async with gateway() as start, start(url) as agent:
        await agent.ask()
    return agent.session.final_fault or agent.session.outage


async def fault_of_a_judge(url):
    models = Models(Router({"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": url}), PRICES, Spending())
    with pytest.raises(ProviderFault) as raised:
        await models.ask(Prompt(model=MODEL, system="", messages=[PromptMessage("user", "Hi")]), spent=[].append)
    await models.aclose()
    return raised.value


@pytest.mark.parametrize(("status", "error", "kind", "retryable"), ERRORS)
async def test_an_error_is_of_one_kind_through_all_three_doors(status, error, kind, retryable):
    requests = []

    async def refuse(request):
        requests.append(request)
        return web.json_response({"error": error}, status=status, headers={"retry-after": "0"})

    in_stream = reported_fault(json.dumps({"error": error}), status)
    async with provider(refuse) as url:
        of_judge = await fault_of_a_judge(url)
        judge_requests = len(requests)
        at_gateway = await fault_at_the_gateway(url)
        gateway_requests = len(requests) - judge_requests

    assert in_stream.error.kind == of_judge.error.kind == kind
    assert in_stream.retryable == (judge_requests > 1) == retryable
    assert isinstance(of_judge, TooLong) == (kind == "context_too_long")
    assert (gateway_requests > 1) == (retryable and status in (429, 529))
    if kind in ("context_too_long", "bad_request"):
        assert at_gateway is None, "the harness may compact its context, or mend its request"
    else:
        assert (at_gateway.error.kind, at_gateway.category) == (kind, in_stream.category)


@pytest.mark.parametrize(
    ("message", "category", "retryable"),
    [
        ("Quota exceeded. Check your plan and billing details.", "agent_billing_error", False),
        (f"RESOURCE_EXHAUSTED: {CHECK_BILLING}", "agent_rate_limit", True),
        ('RESOURCE_EXHAUSTED {"retryDelay": "3600s"}', "agent_rate_limit", False),
        ("Not logged in", "agent_auth_error", False),
        ("fetch failed", "agent_api_error", True),
        ("Prompt is too long", "agent_api_error", False),
        ("undefined is not a function", "agent_crash", True),
    ],
)
def test_an_error_with_no_status_is_known_by_its_words(message, category, retryable):
    fault = reported_fault(message, None)
    assert (fault.category, fault.retryable) == (category, retryable)


def test_retry_after_is_read_in_each_form():
    assert retry_after({"retry-after": "3"}) == retry_after({"retry-after-ms": "3000", "retry-after": "9"}) == 3
    assert retry_after({"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}) > 1e8
    assert retry_after({}, '{"details": [{"retryDelay": "38.5s"}]}') == 38.5
    assert retry_after({}) is retry_after({"retry-after": "nan"}) is retry_after({"retry-after": "soon"}) is None
