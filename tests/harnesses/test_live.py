import json

from coder_eval._core import Ledger
from coder_eval.harnesses.process.live import LiveView
from tests.harnesses.fakes import call, result


def fed(*events):
    ledger = Ledger("canonical", watch=True)
    ledger.feed("".join(json.dumps(event) + "\n" for event in events).encode())
    return ledger


def test_a_watcher_sees_only_the_main_thread():
    ledger = fed(call(1, "Agent"), call(2) | {"parent": "call-1"}, result(2))
    assert not LiveView(ledger, lambda each: each.tool_name == "Bash", None).update()
    assert LiveView(fed(call(1)), lambda each: each.tool_name == "Bash", None).update()


def test_a_watcher_that_breaks_stops_nothing_else():
    shown = []
    view = LiveView(fed(call(1), call(2)), lambda each: 1 / 0, shown.append)
    assert not view.update()
    assert [each.tool_id for each in shown] == ["call-1", "call-2"]
