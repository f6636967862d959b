"""What the agent did under each variant: its skills, criteria, tests, tools and commands."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, zip_longest
from weakref import WeakKeyDictionary

from attrs import frozen

from coder_eval.records import ToolCall
from coder_eval.reports.analysis.rates import Tallies
from coder_eval.reports.trials import TrialSummary

_MOST_TRANSCRIPTS = 600
_FEWEST_TRANSCRIPTS_OF_A_VARIANT = 20
_MOST_CALLS = 1000
_MOST_COMMAND_CHARACTERS = 2000

_SHELL_WRAPPER = re.compile(r"""^\S*sh +-\w*c +["']?""")
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*\"""")
_SEPARATOR = re.compile(r"&&|[;|\n(]")
_PROGRAM = re.compile(r"[\w./~-]*[A-Za-z][\w.+-]*")
_SUBCOMMAND = re.compile(r"[a-z][\w.-]*")
_BEFORE_A_PROGRAM = {"if", "then", "else", "elif", "do", "while", "until", "!", "{", "sudo", "env", "time", "exec"}
_NO_PROGRAM = {"fi", "done", "esac", "for", "case", "cd", "export"}
_HAS_SUBCOMMANDS = {"git", "gh", "npm", "npx", "pnpm", "yarn", "cargo", "go", "uv", "pip", "docker", "make", "mvn"}

Count = tuple[int, int]
"""The trials in which something held, and those in which it could have."""


@frozen
class Frequency:
    """How often a skill, tool or command was used, or a criterion or test passed."""

    name: str
    variants: Mapping[str, Count]
    """A variant in which it could never have held is left out."""

    @property
    def spread(self) -> float:
        """The largest difference between two variants."""
        shares = self.shares
        return max(shares) - min(shares)

    @property
    def shares(self) -> list[float]:
        return [held / trials for held, trials in self.variants.values()]


@frozen(kw_only=True)
class Why:
    """Counts of scored trials. In each list, what differs most between the variants comes first."""

    variants: tuple[str, ...]
    skills: tuple[Frequency, ...]
    criteria: tuple[Frequency, ...]
    """Criteria with the same description count as one."""
    tests: tuple[Frequency, ...]
    """The parts of criteria, each after its task's or dataset's id."""
    statements: tuple[Frequency, ...] = ()
    """The statements that judges checked, each after its task's or dataset's id."""
    tools: tuple[Frequency, ...]
    """Only where there are variants to compare. In a large run, these and the commands are counted in a sample."""
    commands: tuple[Frequency, ...]


class _Counts:
    def __init__(self) -> None:
        self._held: dict[str, Counter[str]] = defaultdict(Counter)
        self._trials: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, name: str, variant: str, held: int, trials: int = 1) -> None:
        self._held[name][variant] += held
        self._trials[name][variant] += trials

    def add_uses(self, uses: Mapping[str, Counter[str]], trials: Mapping[str, int]) -> None:
        """`uses[variant][name]` counts trials. A variant that never used a name gets a count of 0."""
        for name in sorted(set(chain.from_iterable(uses.values()))):
            for variant, number in trials.items():
                if number:
                    self.add(name, variant, uses[variant][name], number)

    def frequencies(self) -> tuple[Frequency, ...]:
        frequencies = []
        for name, trials in self._trials.items():
            counts = {variant: (self._held[name][variant], number) for variant, number in trials.items()}
            frequencies.append(Frequency(name, counts))
        frequencies.sort(key=lambda frequency: (-frequency.spread, min(frequency.shares)))
        return tuple(frequencies)


def explain(tallies: Mapping[str, Tallies]) -> Why:
    """Takes the tallies of each variant, under the name that reports give it."""
    criteria = _Counts()
    tests = _Counts()
    statements = _Counts()
    for variant, tasks in tallies.items():
        for trial in _scored(tasks):
            for criterion in trial.criteria:
                if criterion.evaluation_status != "evaluated":
                    continue
                criteria.add(criterion.description, variant, criterion.passed)
                for part in criterion.parts:
                    owner = trial.planned.cell.suite_id or trial.task_id
                    counts = statements if part.kind == "statement" else tests
                    counts.add(f"{owner}: {part.name}", variant, part.passed)

    tools, commands = _tools_and_commands(tallies)
    return Why(
        variants=tuple(tallies),
        skills=tuple(sorted(_skills(tallies).frequencies(), key=_was_never_used)),
        criteria=criteria.frequencies(),
        tests=tests.frequencies(),
        statements=statements.frequencies(),
        tools=tools.frequencies(),
        commands=commands.frequencies(),
    )


def _was_never_used(skill: Frequency) -> bool:
    """Reports list only the first few skills, and a collection may have dozens that no task needs."""
    return not any(skill.shares)


def _skills(tallies: Mapping[str, Tallies]) -> _Counts:
    # A skill that was used with no record of its being given, such as a built-in one, was open to every trial.
    unrecorded: dict[str, None] = {}
    for tasks in tallies.values():
        for trial in _scored(tasks):
            for skill in trial.skills_used:
                if skill not in trial.skills_given:
                    unrecorded[skill] = None

    skills = _Counts()
    for variant, tasks in tallies.items():
        for trial in _scored(tasks):
            for skill in dict.fromkeys((*trial.skills_given, *unrecorded)):
                skills.add(skill, variant, skill in trial.skills_used)
    return skills


def _scored(tallies: Tallies) -> Iterator[TrialSummary]:
    for tally in tallies.values():
        for trial in tally.trials:
            if trial.scored:
                yield trial


def _tools_and_commands(tallies: Mapping[str, Tallies]) -> tuple[_Counts, _Counts]:
    tools = _Counts()
    commands = _Counts()
    if len(tallies) < 2:
        return tools, commands
    most = max(_MOST_TRANSCRIPTS // len(tallies), _FEWEST_TRANSCRIPTS_OF_A_VARIANT)
    tool_uses: dict[str, Counter[str]] = defaultdict(Counter)
    command_uses: dict[str, Counter[str]] = defaultdict(Counter)
    trials_read = {}
    for variant, tasks in tallies.items():
        sample = _sample(tasks, most)
        trials_read[variant] = len(sample)
        for trial in sample:
            tool_names, command_names = _used_by(trial)
            tool_uses[variant].update(tool_names)
            command_uses[variant].update(command_names)
    tools.add_uses(tool_uses, trials_read)
    commands.add_uses(command_uses, trials_read)
    return tools, commands


def _sample(tallies: Tallies, most: int) -> list[TrialSummary]:
    """The first repeats of tasks that are spread over the plan, so that every variant gives the same tasks."""
    step = max(len(tallies) // most, 1)
    cells = [tally.trials for tally in islice(tallies.values(), 0, None, step)]
    repeat_by_repeat = chain.from_iterable(zip_longest(*cells))
    return list(islice((trial for trial in repeat_by_repeat if trial and trial.scored), most))


_uses: WeakKeyDictionary[TrialSummary, tuple[set[str], set[str]]] = WeakKeyDictionary()
"""A run that is being watched is explained again and again, and each transcript is read only once."""


def _used_by(trial: TrialSummary) -> tuple[set[str], set[str]]:
    """The names of the trial's tools, and of its commands."""
    if trial not in _uses:
        calls = _calls_of(trial)
        _uses[trial] = {call.tool_name for call in calls}, _commands_in(calls)
    return _uses[trial]


def _calls_of(trial: TrialSummary) -> list[ToolCall]:
    calls: list[ToolCall] = []
    result = trial.actual_commands and trial.result(transcript=_MOST_CALLS)
    if result:
        for iteration in result.iterations:
            calls.extend(iteration.commands)
    return calls


def _commands_in(calls: Iterable[ToolCall]) -> set[str]:
    names = set()
    for call in calls:
        script = call.parameters.get("command")
        if call.tool_name != "Bash" or not isinstance(script, str):
            continue
        # A here-document and quoted text were only written, not run.
        script = _SHELL_WRAPPER.sub("", script[:_MOST_COMMAND_CHARACTERS]).partition("<<")[0]
        for command in _SEPARATOR.split(_QUOTED.sub("''", script)):
            name = _command_name(command.rstrip("'\") ").split())
            if name:
                names.add(name)
    return names


def _command_name(words: Sequence[str]) -> str | None:
    """Such as `pytest`, `git commit` or `python -m pytest`."""
    while words and (words[0] in _BEFORE_A_PROGRAM or "=" in words[0]):
        words = words[1:]
    if not words or words[0] in _NO_PROGRAM or not _PROGRAM.fullmatch(words[0]):
        return None
    program = words[0].rpartition("/")[2]
    match words[1:]:
        case ["-m", module, *_] if program.startswith("python"):
            return f"{program} -m {module}"
        case [word, *_] if program in _HAS_SUBCOMMANDS and _SUBCOMMAND.fullmatch(word):
            return f"{program} {word}"
    return program
