"""A rough forecast of the spend, for a plan that has no earlier run to go by."""

from functools import cache

from coder_eval.criteria.judges.llm_judge import DEFAULT_MODEL
from coder_eval.harnesses import STAND_INS
from coder_eval.plan import Plan
from coder_eval.providers.prices import Prices
from coder_eval.text import counted

# These are assumptions, for a task of about five model turns under a coding agent's own system prompt.
_AGENT_TOKENS = {"uncached_input": 1_000, "cache_creation": 20_000, "cache_read": 80_000, "output": 3_000}
_JUDGE_TOKENS = {"uncached_input": 6_000, "cache_creation": 0, "cache_read": 0, "output": 600}


def first_forecast(plan: Plan) -> str | None:
    """None for a plan in which no model is asked."""
    prices = Prices(plan.prices)

    @cache
    def agent_cost(model: str | None) -> float | None:
        return prices.usage(model, **_AGENT_TOKENS).total_cost_usd if model else None

    judge_cost = prices.usage(DEFAULT_MODEL, **_JUDGE_TOKENS).total_cost_usd or 0.0
    once = 0.0
    in_all = 0.0
    unpriced = 0
    for cell in plan.cells:
        cost = judge_cost if cell.grading.has_judges else 0.0
        if cell.agent_type not in STAND_INS:
            of_agent = agent_cost(cell.model)
            if of_agent is None:
                unpriced += cell.repeats
            cost += of_agent or 0.0
        once += cost
        in_all += cost * cell.repeats
    if not in_all:
        return None

    text = f"Forecast: about ${in_all:,.2f}"
    if plan.until_decided and once < in_all:
        text += f" if every trial is needed, and ${once:,.2f} to run each task and variant once"
    text += f". This guesses {sum(_AGENT_TOKENS.values()):,} tokens a trial, mostly cached"
    if unpriced:
        text += f", and leaves out the agent in {counted(unpriced, 'trial')} whose model is not named or has no price"
    return f"{text}. --max-usd sets a cap."
