"""What a run leaves behind: the contents of each `task.json`, and of `execution.json`."""

from coder_eval.records.execution import API_ROUTING, Execution
from coder_eval.records.grades import CriterionResult, Part
from coder_eval.records.setting import HalfSetting, Setting
from coder_eval.records.transcript import Ending, Iteration, Message, Shown, SkillRecord, Timing, ToolCall
from coder_eval.records.trial import (
    STALLED,
    CommandResult,
    Dialog,
    EarlyStop,
    ErrorDetails,
    FileChange,
    IgnoredChange,
    NetworkRefusal,
    Redactions,
    Status,
    TrialResult,
)
from coder_eval.records.usage import Usage, dollars
from coder_eval.records.version import FORMAT_VERSION, now

__all__ = [
    "API_ROUTING",
    "FORMAT_VERSION",
    "STALLED",
    "CommandResult",
    "CriterionResult",
    "Dialog",
    "EarlyStop",
    "Ending",
    "ErrorDetails",
    "Execution",
    "FileChange",
    "HalfSetting",
    "IgnoredChange",
    "Iteration",
    "Message",
    "NetworkRefusal",
    "Part",
    "Redactions",
    "Setting",
    "Shown",
    "SkillRecord",
    "Status",
    "Timing",
    "ToolCall",
    "TrialResult",
    "Usage",
    "dollars",
    "now",
]
