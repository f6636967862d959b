import json

from coder_eval import _core


def lines(*events):
    return b"".join(event if isinstance(event, bytes) else json.dumps(event).encode() + b"\n" for event in events)


def finished(dialect, *events, **options):
    ledger = _core.Ledger(dialect, **options)
    ledger.feed(lines(*events))
    ledger.finish()
    return ledger


def summary(ledger):
    return json.loads(ledger.summary())


def calls(ledger):
    return [json.loads(ledger.call(index)) for index in range(ledger.call_count)]


def messages(ledger):
    return [json.loads(ledger.message(index)) for index in range(ledger.message_count)]


def buckets(usage):
    names = ("uncached_input", "output", "cache_creation_input", "cache_read_input")
    return tuple(usage[f"{name}_tokens"] for name in names)
