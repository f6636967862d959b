"""Each file in `streams/` is the `stream-1.jsonl` of the conformance suite's `multi_step_job` on the real program."""

from pathlib import Path

import attrs
import pytest

from coder_eval.testing import Tokens, replay
from tests.agents import AGENTS, agent_type

STREAMS = Path(__file__).with_name("streams")


@pytest.mark.parametrize("name", AGENTS)
def test_a_recorded_stream_gives_what_the_model_was_scripted_to_do(name):
    turn = replay(
        agent_type(name), STREAMS / f"{name}.jsonl", model="claude-sonnet-4-6" if name == "opencode" else None
    )

    reader = "Bash" if name == "codex" else "Read"
    assert [call.tool_name for call in turn.commands] == [reader, "Write", "Bash", "Bash"]
    assert (turn.agent_output, turn.assistant_turn_count, turn.stream_anomalies) == ("All done.", 4, {})
    no_cache_writes = name in ("gemini", "antigravity")
    served = Tokens(2635, 183, 0, 7133) if no_cache_writes else Tokens(1429, 183, 1206, 7133)
    assert Tokens.of(attrs.asdict(turn.token_usage)) == served
    assert turn.token_usage.total_cost_usd > 0


def test_an_unknown_harness_is_named():
    with pytest.raises(ValueError, match=r"`claude`.*claude-code"):
        replay("claude", STREAMS / "claude-code.jsonl")
