"""Any program as an agent."""

import re
from typing import ClassVar

from pydantic import Field

from coder_eval.harnesses.base import Agent, Refusal
from coder_eval.harnesses.contract import Contract, Feature
from coder_eval.harnesses.launch import Launch, Turn, as_variables
from coder_eval.spec.limits import RunLimits
from coder_eval.variables import SET_BY_THE_SANDBOX, names_in

_LONGEST_VARIABLE = 131_000
"""Linux takes 128 KiB for a variable, including its name."""

_SIMPLE_COMMAND = re.compile(
    r"""
    \s* (?P<program> [\w./~+-]+ )
    (?:
        [ \t]
        (?:
            [^;&|()`'"\\\n]     # a character that starts no other command
            | \\.               # an escaped character
            | '[^']*'           # a string in single quotes
            | "[^"\\`]*"        # a plain string in double quotes
        )*
    )?
    \n*
    """,
    re.VERBOSE,
)
_SHELL_BUILTINS = re.compile(
    r"\.|alias|cd|command|echo|eval|exec|exit|export|false|kill|printf|read|set|source|test|time|trap|true|type|ulimit"
    r"|umask|unset|wait"
)


class CommandAgent(Agent):
    """A shell command that reads the prompt on stdin.

    It can report tool calls and tokens by printing events on stdout.
    """

    contract: ClassVar[Contract] = Contract(
        features=frozenset(
            {
                Feature.APPEND_SYSTEM_PROMPT,
                Feature.SKILLS,
                Feature.MAX_TURNS,
                Feature.MAX_TOOL_CALLS,
                Feature.BUDGETS,
                Feature.CONVERSATION,
                Feature.SUBAGENTS,
            }
        )
    )
    may_be_silent: ClassVar[bool] = True
    memory_mb: ClassVar[int] = 20

    command: str = Field(pattern=r"\S", description="Runs under `sh -c` in the workspace, once for each prompt.")

    def setting_variables(self) -> tuple[str, ...]:
        return tuple(name for name in names_in(self.command) if name not in SET_BY_THE_SANDBOX)

    def refusals(self) -> list[Refusal]:
        refusals = super().refusals()
        if self.system_prompt:
            refusals += self._refuse_if_unread("system_prompt", "CODER_EVAL_SYSTEM_PROMPT")
        if self.plugins:
            refusals += self._refuse_if_unread("plugins", "CODER_EVAL_SKILLS")
        return refusals + refuse_long_prompt(self)

    def limit_refusals(self, limits: RunLimits) -> list[Refusal]:
        if limits.max_tool_calls:
            return self._refuse_if_unread("max_tool_calls", "CODER_EVAL_MAX_TOOL_CALLS")
        return []

    def _refuse_if_unread(self, key: str, variable: str) -> list[Refusal]:
        """Only the command can apply such a setting, so one that never reads the variable would silently ignore it."""
        if variable in self.command:
            return []
        reason = f"a `command` agent gets this only as `${variable}`; use that in `agent.command`, or remove `{key}`"
        return [(key, reason)]

    def launch(self, turn: Turn) -> Launch:
        settings = {
            "CODER_EVAL_MODEL": turn.model,
            "CODER_EVAL_SYSTEM_PROMPT": self.system_prompt,
            "CODER_EVAL_SKILLS": turn.skills,
            "CODER_EVAL_SESSION_ID": turn.session_id,
            "CODER_EVAL_MAX_TOOL_CALLS": turn.max_tool_calls,
            "CODER_EVAL_MAX_TURNS": turn.max_turns,
        }
        return Launch(
            argv=shell_argv(self.command),
            script=self.command,
            env=as_variables(settings),
            stdin=turn.prompt.encode(),
        )


def refuse_long_prompt(agent: Agent) -> list[Refusal]:
    """For an agent that gets its system prompt in a variable or an argument."""
    prompt_bytes = (agent.system_prompt or "").encode(errors="replace")
    if len(prompt_bytes) <= _LONGEST_VARIABLE:
        return []
    reason = f"harness `{agent.type}` takes a system prompt of at most {_LONGEST_VARIABLE:,} bytes"
    return [("system_prompt", f"{reason}; shorten it, or put it in the workspace as a file")]


def shell_argv(command: str) -> tuple[str, ...]:
    """A lone program replaces the shell, so that it gets our interrupt and is not counted as a running tool."""
    simple = _SIMPLE_COMMAND.fullmatch(command)
    if simple and not _SHELL_BUILTINS.fullmatch(simple["program"]):
        command = f"exec {command.strip()}"
    return ("/bin/sh", "-c", command)
