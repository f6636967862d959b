"""The `regex` criterion."""

from pydantic import Field, ValidationInfo, field_validator

from coder_eval.criteria.base import Evidence, Inspection, Verdict, from_row
from coder_eval.criteria.patterns import count_js
from coder_eval.criteria.targets import TITLES, FileTarget, Target, text_of
from coder_eval.spec import js_regex

_COUNT = "count:"


class RegexMatch(Inspection):
    """Passes when a JavaScript regular expression matches a text from the trial as often as `match` requires."""

    default_threshold = 1.0

    flags: js_regex.JsFlags = Field("", description="JavaScript's flags, such as `i`, `m` and `s`.")
    pattern: str = Field(min_length=1, description="A JavaScript regular expression, without the surrounding slashes.")
    match: str = Field("contains", description="`contains`, `not_contains`, or `count:N` for exactly N matches.")
    target: Target = Field("last_message", description="The text to search. Name a file as `{source: file, path: …}`.")

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str, info: ValidationInfo) -> str:
        if not from_row(pattern):
            js_regex.compiled(pattern, info.data.get("flags", ""))
        return pattern

    @field_validator("match")
    @classmethod
    def _known_match(cls, match: str) -> str:
        is_count = match.startswith(_COUNT) and match.removeprefix(_COUNT).isdecimal()
        if not is_count and match not in ("contains", "not_contains") and not from_row(match):
            raise ValueError(f"`{match}` is not a kind of match; write `contains`, `not_contains` or `count:N`")
        return match

    @property
    def needs_agent(self) -> bool:  # type: ignore[override]
        return self.target in ("last_message", "trace", "mock_calls")

    def inspect(self, evidence: Evidence) -> Verdict:
        if isinstance(self.target, FileTarget):
            subject = self.target.path
            text = evidence.workspace.read_bytes(subject).decode(errors="replace")
        else:
            subject = TITLES[self.target]
            text = text_of(self.target, evidence)
        return Verdict.of_parts(subject, [self._complaint(text)])

    def _complaint(self, text: str) -> str | None:
        if self.match.startswith(_COUNT):
            wanted = int(self.match.removeprefix(_COUNT))
            found = count_js(self.pattern, text, self.flags)
            return None if found == wanted else f"matches of `{self.pattern}`: {found}; wanted: {wanted}"
        found = count_js(self.pattern, text, self.flags, most=1)
        if self.match == "contains":
            return None if found else f"does not match `{self.pattern}`"
        return f"matches the forbidden `{self.pattern}`" if found else None
