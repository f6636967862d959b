"""`sandbox.record_cli`: stub commands, and the matcher that they share with `cli_called`."""

from pydantic import Field

from coder_eval.spec.base import Spec


class RecordCli(Spec):
    """A stub command that records its calls and never runs the real tool."""

    tool: str = Field(description="The command's name.")
