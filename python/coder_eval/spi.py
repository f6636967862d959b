"""What a plugin builds on: harnesses, criteria and sandbox drivers. It imports no SDK, server or command line."""

from coder_eval.criteria.base import Criterion, Evidence, Inspection, Verdict
from coder_eval.errors import BadInput, Fault
from coder_eval.harnesses.base import (
    CAP_MESSAGE,
    Agent,
    Contract,
    Feature,
    Launch,
    McpServer,
    RemoteMcpServer,
    Skill,
    Turn,
)
from coder_eval.providers.routes import Route
from coder_eval.records import FileChange, Iteration, Message, ToolCall, Usage
from coder_eval.sandboxes.base import Box, Command, Driver, Host, Output, Process, Role, Site, StartingState
from coder_eval.spec.base import InputPath, Regex, Spec, WorkspacePath
from coder_eval.spec.sandbox import Sandbox

SPI_VERSION = 2
"""Rises when a change here can break a plugin."""

__all__ = [
    "CAP_MESSAGE",
    "SPI_VERSION",
    "Agent",
    "BadInput",
    "Box",
    "Command",
    "Contract",
    "Criterion",
    "Driver",
    "Evidence",
    "Fault",
    "Feature",
    "FileChange",
    "Host",
    "InputPath",
    "Inspection",
    "Iteration",
    "Launch",
    "McpServer",
    "Message",
    "Output",
    "Process",
    "Regex",
    "RemoteMcpServer",
    "Role",
    "Route",
    "Sandbox",
    "Site",
    "Skill",
    "Spec",
    "StartingState",
    "ToolCall",
    "Turn",
    "Usage",
    "Verdict",
    "WorkspacePath",
]
