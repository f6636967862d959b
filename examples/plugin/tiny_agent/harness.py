import json
from pathlib import Path

from coder_eval.spi import CAP_MESSAGE, Agent, Contract, Feature, Launch, Turn

PROGRAM = Path(__file__).with_name("program.py")


class Tiny(Agent):
    """A loop around the Anthropic API with three tools."""

    contract = Contract(
        features=frozenset({Feature.MAX_TOOL_CALLS, Feature.MAX_TURNS, Feature.BUDGETS}),
        tools={"Bash": ("Bash",), "Read": ("Read",), "Write": ("Write",)},
    )
    program = "python3"

    def provider(self) -> str:
        return "anthropic"

    def launch(self, turn: Turn) -> Launch:
        orders = {
            "prompt": turn.prompt,
            "model": turn.model or "claude-sonnet-4-6",
            "url": turn.route.base_url,
            "key": turn.route.key,
            "max_tool_calls": turn.max_tool_calls,
            "cap_message": CAP_MESSAGE,
        }
        return Launch(argv=(turn.program, str(PROGRAM)), readable=(PROGRAM,), stdin=json.dumps(orders).encode())
