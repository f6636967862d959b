from coder_eval.testing.conformance import Conformance


class TestTiny(Conformance):
    harness = "tiny"
    model = "claude-sonnet-4-6"
