"""`sandbox.record_cli`: stub commands, and the matcher that they share with `cli_called`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, permutations
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from coder_eval.spec.base import Spec
from coder_eval.spec.timed_regex import compiled

STUB_FOLDER = "cli_mocks"
CLI_LOG = f"{STUB_FOLDER}/calls.jsonl"

_NEEDED_BY_HARNESSES = {"python", "python3", "py", "env", "sh", "bash", "zsh", "cmd", "node", "uv", "git"}
_NEGATIVE_NUMBER = re.compile(r"-(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_REGEX_SECONDS = 1.0


class FlagTest(Spec):
    """One test of a flag. A test of its value holds if any occurrence, under any of its names, passes."""

    equals: str | None = Field(None, description="The value must equal this.")
    contains: str | None = Field(None, description="The value must contain this.")
    matches_regex: str | None = Field(None, description="The value must match this regular expression.")
    flags: int = Field(0, ge=0, description="For `matches_regex`: the sum of 2 ignore case, 8 multiline, 16 dot-all.")
    any_of: tuple[str, ...] | None = Field(None, min_length=1, description="The value must be one of these.")
    present: bool = Field(False, description="The flag must be given.")
    absent: bool = Field(False, description="The flag must not be given.")
    aliases: tuple[str, ...] = Field((), description="Other names of the flag, without dashes.")

    @model_validator(mode="after")
    def _is_one_test(self) -> Self:
        values = (self.equals, self.contains, self.matches_regex, self.any_of)
        is_given = [value is not None for value in values]
        is_given += [self.present, self.absent]
        if is_given.count(True) != 1:
            raise ValueError("give exactly one of equals, contains, matches_regex, any_of, present and absent")
        if self.flags and self.matches_regex is None:
            raise ValueError("`flags` needs `matches_regex`")
        try:
            re.compile(self.matches_regex or "", self.flags)
        except (re.error, OverflowError) as error:
            raise ValueError(f"not a valid regular expression: {error}") from None
        return self

    def tests_value(self) -> bool:
        return not self.present and not self.absent

    def holds(self, values: Sequence[str]) -> bool:
        """`values` has an entry for each time that the flag is given."""
        if self.present:
            return bool(values)
        if self.absent:
            return not values
        if self.matches_regex is not None:
            pattern = compiled(self.matches_regex, self.flags)
            return any(pattern.search(value, timeout=_REGEX_SECONDS) for value in values)
        if self.contains is not None:
            return any(self.contains in value for value in values)
        if self.any_of is not None:
            return any(value in self.any_of for value in values)
        return self.equals in values


def _text_means_equals(test: Any) -> Any:
    if isinstance(test, str):
        return {"equals": test}
    return test


_FlagTestOrText = Annotated[FlagTest, BeforeValidator(_text_means_equals, json_schema_input_type=FlagTest | str)]


class ArgvMatcher(Spec):
    """Which calls of a command count."""

    verb: str | None = Field(None, description="The first positional words, such as `projects list`.")
    verb_any_of: tuple[str, ...] | None = Field(
        None, min_length=1, description="Several verbs, of which any one matches. Use it in place of `verb`."
    )
    positional: tuple[str, ...] | None = Field(None, min_length=1, description="The words that follow the verb.")
    flags: dict[str, _FlagTestOrText] | None = Field(
        None, description="A test for each flag, by its name without dashes. A plain string means `equals`."
    )
    value_flags: tuple[str, ...] = Field(
        ("output",), description="Other flags that take a value, so that the value is not read as a positional word."
    )
    ignore_flags: tuple[str, ...] = Field((), description="Flags that are dropped before matching.")

    @model_validator(mode="after")
    def _verbs_are_distinct(self) -> Self:
        if self.verb is not None and self.verb_any_of is not None:
            raise ValueError("give `verb` or `verb_any_of`, not both")
        verbs = self.verbs()
        if not all(verbs):
            raise ValueError("a verb is blank")
        for word in chain.from_iterable(verbs):
            if _is_flag(word) and not _NEGATIVE_NUMBER.fullmatch(word):
                raise ValueError("a verb holds a flag; move it to `flags`")
        for short, long in permutations(verbs, 2):
            if _starts_with(long, short):
                raise ValueError(f"`{' '.join(short)}` already covers `{' '.join(long)}`; remove one")
        return self

    @model_validator(mode="after")
    def _flags_are_distinct(self) -> Self:
        names: list[str] = []
        for spellings, _ in self._flag_tests():
            names += spellings
        for name in names:
            if name.startswith("-"):
                raise ValueError(f"write the flag `{name}` without its dashes")
            if names.count(name) > 1:
                raise ValueError(f"the flag `{name}` is named twice, counting aliases")
            if name in self.ignore_flags:
                raise ValueError(f"the flag `{name}` is tested, but `ignore_flags` drops it; set `ignore_flags: []`")
        return self

    def verbs(self) -> list[list[str]]:
        """Each spelling of the verb, as words."""
        if self.verb_any_of:
            return [verb.split() for verb in self.verb_any_of]
        if self.verb is None:
            return []
        return [self.verb.split()]

    def is_empty(self) -> bool:
        """Whether every call matches."""
        return not (self.verbs() or self.positional or self.flags)

    def matches(self, argv: Sequence[str]) -> bool:
        """`argv` omits the program's name. A pattern that takes too long raises `TimeoutError`."""
        words, flags = self._parse(argv)
        positional = list(self.positional or ())
        verbs = self.verbs() or [[]]
        if not any(_starts_with(words, verb + positional) for verb in verbs):
            return False
        for spellings, test in self._flag_tests():
            values = []
            for name in spellings:
                values += flags[name]
            if not test.holds(values):
                return False
        return True

    def covers(self, other: "ArgvMatcher") -> bool:
        """Whether this surely matches every call that `other` matches."""
        if self.positional or self.flags or not other.verbs():
            return self == other

        # Flags that take a value decide which words are positional, so both must parse a call alike.
        if set(self.value_flags) != set(other.value_flags):
            return False
        for spellings, test in other._flag_tests():
            if test.tests_value() and not set(spellings) <= set(self.value_flags):
                return False
        return all(map(self._accepts_verb, other.verbs()))

    def _accepts_verb(self, words: list[str]) -> bool:
        return any(_starts_with(words, verb) for verb in self.verbs())

    def _flag_tests(self) -> list[tuple[list[str], FlagTest]]:
        """Each test, with all the names of its flag."""
        tests = []
        for name, test in (self.flags or {}).items():
            tests.append(([name, *test.aliases], test))
        return tests

    def _parse(self, argv: Sequence[str]) -> tuple[list[str], defaultdict[str, list[str]]]:
        """Splits a call into its positional words and the values of its flags. A switch has an empty value."""
        takes_value = set(self.value_flags)
        declared = {*self.value_flags, *self.ignore_flags}
        for spellings, test in self._flag_tests():
            declared.update(spellings)
            if test.tests_value():
                takes_value.update(spellings)

        words: list[str] = []
        flags: defaultdict[str, list[str]] = defaultdict(list)
        remaining = iter(argv)
        for word in remaining:
            name, equals_sign, value = word.lstrip("-").partition("=")
            is_number = name not in declared and _NEGATIVE_NUMBER.fullmatch(word)
            if word == "--":
                words.extend(remaining)
            elif is_number or not _is_flag(word):
                words.append(word)
            elif equals_sign:
                flags[name].append(value)
            elif name in takes_value:
                flags[name].append(next(remaining, ""))
            elif name in declared or word.startswith("--"):
                flags[name].append("")
            elif name[0] in takes_value:  # The value is attached, as in `-n5`.
                flags[name[0]].append(name[1:])
            else:  # Several switches share the dash, as in `-rf`.
                for letter in name:
                    flags[letter].append("")
        return words, flags


def _is_flag(word: str) -> bool:
    return word.startswith("-") and word != "-"


def _starts_with(words: list[str], prefix: list[str]) -> bool:
    return words[: len(prefix)] == prefix


class Response(Spec):
    """What a stub answers to the calls that match."""

    when: ArgvMatcher = Field(description="The calls that get this response.")
    exit_code: int = Field(0, ge=0, le=255, description="The stub's exit code.")
    stdout: str = Field("", description="What the stub prints.")
    stderr: str = Field("", description="What the stub prints on stderr.")

    @field_validator("when")
    @classmethod
    def _selects(cls, when: ArgvMatcher) -> ArgvMatcher:
        if when.is_empty():
            raise ValueError("give `verb`, `verb_any_of`, `positional` or `flags`; the stub's own reply is the rest's")
        return when


class RecordCli(Spec):
    """A stub command that records its calls and never runs the real tool."""

    tool: str = Field(description="The command's name.")
    exit_code: int = Field(1, ge=0, le=255, description="The exit code when no response matches.")
    stdout: str = Field("", description="What the stub prints when no response matches.")
    stderr: str = Field("", description="What the stub prints on stderr when no response matches.")
    responses: tuple[Response, ...] = Field(
        (), description="Responses to particular calls. The first that matches is used."
    )

    @field_validator("tool")
    @classmethod
    def _can_be_stubbed(cls, tool: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9._+-]+", tool) or not tool.strip("."):
            raise ValueError("write a bare command name, of letters, digits and `._+-`")
        name = tool.lower()
        if name.removesuffix(".exe") in _NEEDED_BY_HARNESSES:
            raise ValueError(f"a stub of `{tool}` would break the agent itself; use `mock_path_dirs`")
        if name.endswith((".cmd", ".bat")) or name == "calls.jsonl":
            raise ValueError(f"the name `{tool}` is reserved")
        return tool

    @field_validator("responses")
    @classmethod
    def _can_all_answer(cls, responses: tuple[Response, ...]) -> tuple[Response, ...]:
        for index, response in enumerate(responses):
            for earlier in range(index):
                if responses[earlier].when.covers(response.when):
                    raise ValueError(f"response {index} can never answer, as response {earlier} covers it; swap them")
        return responses

    def rule_for(self, argv: Sequence[str]) -> int | None:
        """The index of the response that answers this call."""
        for index, response in enumerate(self.responses):
            if response.when.matches(argv):
                return index
        return None
