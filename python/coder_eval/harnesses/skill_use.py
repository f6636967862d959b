"""Tells from a trial's record which skills its agent used."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from coder_eval.harnesses.contract import WRITING_TOOLS
from coder_eval.harnesses.spool import Spool
from coder_eval.records import Iteration, SkillRecord, ToolCall

_TOOLS_THAT_DO_NOT_READ = {*WRITING_TOOLS, "Glob", "LS", "TodoWrite", "Agent", "Task"}
_SHELL_PREFIX = re.compile(r"""^\S*sh +-\w*c +["']?""")
_ONLY_NAMES_FILES = re.compile(r"\s*(ls|find|tree|stat|test|\[|echo|printf|mkdir|touch|rm|du|wc)\s(?!.*(-exec|\$\())")
_COMMAND_SEPARATOR = re.compile(r"[;&|\n]")
_BARE_SKILL_FILE = re.compile(r"\s(\./)?SKILL\.md")


def without_plugin(skill: str) -> str:
    """A harness may call a skill `plugin:name`."""
    return skill.rpartition(":")[2]


def names_of(skill: str, known: Iterable[SkillRecord]) -> set[str]:
    """Every name of the skill that has this one."""
    wanted = without_plugin(skill)
    names = {wanted}
    for record in known:
        if wanted in record.names:
            names.update(record.names)
    return names


def is_loaded_by_prompt(names: Collection[str], known: Iterable[SkillRecord]) -> bool:
    return any(record.loaded_by_prompt and record.name in names for record in known)


def call_uses(call: ToolCall, names: Collection[str]) -> bool:
    """A call uses a skill by loading it with the skill tool, or by reading or running one of its files."""
    failed = call.result_status == "error"
    if call.tool_name == "Skill":
        return _skill_loaded_by(call) in names and not failed
    if call.tool_name in _TOOLS_THAT_DO_NOT_READ:
        return False
    # A command can show the skill, whose front matter names it, and then fail at something else.
    if failed and not any(f"name: {name}\n" in (call.result_summary or "") for name in names):
        return False
    for key, text in call.parameters.items():
        if call.tool_name == "Bash" and key != "command":
            continue
        if isinstance(text, str) and any(_opens_file_of(name, text) for name in names):
            return True
    return False


def skills_used(iterations: Sequence[Iteration]) -> tuple[str, ...]:
    """The skills that a prompt or a call loaded, sorted. A skill of the trial is named by its folder."""
    used: set[str] = set()
    for iteration in iterations:
        used.update(record.name for record in iteration.skills if record.loaded_by_prompt)
        for call in _calls_about_skills(iteration.commands):
            known = [record.name for record in iteration.skills if call_uses(call, record.names)]
            used.update(known)
            if not known and call.tool_name == "Skill" and call.result_status != "error":
                used.add(_skill_loaded_by(call))
    return tuple(sorted(used))


def _calls_about_skills(calls: Sequence[ToolCall]) -> Iterator[ToolCall]:
    """The calls that may mention a skill. This avoids making an object for each call of a long trajectory."""
    if not isinstance(calls, Spool):
        yield from calls
        return
    for index in calls.indexes_holding(["skill"]):
        yield calls[index]


def _skill_loaded_by(call: ToolCall) -> str:
    return without_plugin(str(call.parameters.get("skill")).removeprefix("/"))


def _opens_file_of(skill: str, text: str) -> bool:
    if skill not in text:
        return False
    folder = rf"skills[/\\]+{re.escape(skill)}"
    file_in_folder = rf"""{folder}["']?[/\\]+[\w*.]"""
    # After a `cd` into the folder, a command names the skill's file alone.
    names_folder = re.search(rf"{folder}(?![\w-])", text)
    for command in _COMMAND_SEPARATOR.split(_SHELL_PREFIX.sub("", text)):
        if _ONLY_NAMES_FILES.match(command):
            continue
        if re.search(file_in_folder, command):
            return True
        if names_folder and _BARE_SKILL_FILE.search(command):
            return True
    return False
