"""What the judges share: their keys, what they are shown, and how often they are asked."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import Annotated, ClassVar

from anyio import to_thread
from attrs import Factory, define, evolve
from pydantic import AfterValidator, Field

from coder_eval.criteria.base import Criterion, Evidence, Verdict, clipped
from coder_eval.criteria.judges.briefing import Briefing, Item, call_lines
from coder_eval.criteria.judges.ruling import NoVerdict, Ruling
from coder_eval.criteria.problems import CannotGrade, Unreadable
from coder_eval.criteria.workspace import Workspace
from coder_eval.providers.models import TooLong
from coder_eval.records import Usage

_ATTEMPTS = 3
_REFERENCE_FILES = 200
_REFERENCE_CHARS = 200_000
_FILES_OF_A_PATH = 50
_CALLS_CHARS = 100_000


@define
class Hearing:
    """One judge's work on one trial, over all its tries."""

    evidence: Evidence
    briefing: Briefing
    log: list[str] = Factory(list)
    """What the judge said and did."""
    usages: list[Usage] = Factory(list)

    def spent(self, usage: Usage) -> None:
        self.usages.append(usage)
        self.evidence.spent(usage)


def _shown_path(path: str) -> str:
    if not path.startswith("$") and (path.startswith("/") or ".." in path.split("/")):
        raise ValueError(f"`{path}` leaves the workspace; start it with `$TASK_DIR/` or `$REFERENCE_DIR/`")
    return path


class Judge(Criterion):
    """A model's opinion, by a rubric."""

    judge = True
    default_threshold = 0.7
    quotes_reference: ClassVar[bool] = True
    """The reference goes in the briefing."""

    enabled: bool = Field(True, description="`false` makes no call, and the result is `not_evaluated`.")
    prompt: str = Field(pattern=r"\S", description="The rubric.")
    files: tuple[Annotated[str, AfterValidator(_shown_path)], ...] = Field(
        (), description="Files, folders or globs to show: in the workspace, `$TASK_DIR/…` or `$REFERENCE_DIR/…`."
    )
    include_reference: bool = Field(True, description="Show the task's reference, if it has one.")
    include_agent_output: bool = Field(False, description="Show the agent's last reply.")
    include_tool_calls: bool = Field(False, description="Show the tool calls of the last turn.")
    include_dialog: bool = Field(False, description="Show every prompt and reply.")
    max_dialog_chars: int = Field(80_000, ge=1, description="The dialog is cut to this length.")
    max_file_chars: int = Field(20_000, ge=1, description="Each file or message is cut to this length.")
    capture_transcript: bool = Field(True, description="Write `judge-<index>.yaml` beside `task.json`.")
    max_transcript_chars: int = Field(
        100_000, ge=1, description="The transcript's texts are cut to this length in all."
    )

    @property
    def active(self) -> bool:
        return self.enabled

    def scripts(self) -> tuple[str, ...]:
        return self.files

    async def ask(self, hearing: Hearing) -> Ruling:
        """One try. Raises `NoVerdict` if the answer is of no use."""
        raise TypeError(f"{type(self).__name__} defines no judge")

    async def check(self, evidence: Evidence) -> Verdict:
        async with evidence.providers.models.judge_slots:
            hearing = Hearing(evidence, await to_thread.run_sync(self._briefing, evidence, abandon_on_cancel=True))
            ruling = await self._insist(hearing)
        cut_to, share = hearing.briefing.item_chars, self.max_transcript_chars // 3
        notes = [f"To fit the judge's context, each item was cut to {cut_to} characters."] if cut_to else []
        transcript = {
            "criterion": self.description,
            "verdict": ruling.model_dump(),
            "rubric": clipped(self.prompt, share),
            "evidence": clipped(hearing.briefing.case, share),
            "judge": clipped("\n".join(hearing.log), share),
        }
        return Verdict(
            score=ruling.score,
            details=ruling.rationale,
            findings=(*ruling.findings, *notes),
            usage=Usage.total(hearing.usages),
            transcript=transcript if self.capture_transcript else None,
        )

    async def _insist(self, hearing: Hearing) -> Ruling:
        failures = 0
        while True:
            try:
                return await self.ask(hearing)
            except TooLong as error:
                # Or an agent that writes a great deal would go unscored.
                if not (shorter := hearing.briefing.halved()):
                    raise CannotGrade(f"the judge's context is too small; show it fewer files: {error}") from None
                hearing.briefing = shorter
            except NoVerdict as problem:
                if (failures := failures + 1) == _ATTEMPTS:
                    raise CannotGrade(f"the judge gave no usable verdict in {_ATTEMPTS} tries: {problem}") from None
                hearing.log.append(f"(no verdict: {problem})")
                hearing.briefing = evolve(hearing.briefing, earlier_problem=str(problem))

    def _briefing(self, evidence: Evidence) -> Briefing:
        given = [item for path in self.files if path.startswith("$") for item in self._files(evidence, path)]
        if self.quotes_reference and self.include_reference and evidence.reference:
            given += self._reference(Workspace(evidence.reference))
        return Briefing(self.prompt, given, list(self._work(evidence)))

    def _reference(self, folder: Workspace) -> Iterator[Item]:
        room = _REFERENCE_CHARS
        for path, whole in islice(folder.texts(), _REFERENCE_FILES):
            text = clipped(whole, min(room, self.max_file_chars))
            yield f"reference solution: {path}", text
            if (room := room - len(text)) <= 0:
                return

    def _work(self, evidence: Evidence) -> Iterator[Item]:
        for path in self.files:
            if not path.startswith("$"):
                yield from self._files(evidence, path)
        turns = evidence.iterations
        if self.include_dialog:
            said = (pair for turn in turns for pair in (("user", turn.user_input), ("agent", turn.agent_output)))
            lines = (json.dumps({who: clipped(text, self.max_file_chars)}, ensure_ascii=False) for who, text in said)
            yield "dialog", clipped("\n".join(lines), self.max_dialog_chars)
        if self.include_tool_calls and turns:
            yield "tool calls of the last turn", clipped("\n".join(call_lines(turns[-1])), _CALLS_CHARS)
        if self.include_agent_output and turns:
            yield "the agent's last reply", clipped(turns[-1].agent_output, self.max_file_chars)

    def _files(self, evidence: Evidence, path: str) -> Iterator[Item]:
        folder, rest = evidence.locate(path)
        matches = iter(()) if folder.is_file(rest) else chain(folder.glob(rest), folder.glob(f"{rest}/**"))
        for name in list(islice(matches, _FILES_OF_A_PATH)) or [rest]:
            yield f"file: {path if name == rest else name}", self._file(folder, name)
        if left_out := sum(1 for _ in matches):
            yield f"file: {path}", f"({left_out} more files are there, and are not shown)"

    def _file(self, folder: Workspace, name: str) -> str:
        try:
            text = folder.read_text(name, errors="replace")
        except Unreadable as unreadable:
            return f"(not available: {unreadable})".encode(errors="replace").decode()
        return "(not available: it is not UTF-8 text)" if "\0" in text else clipped(text, self.max_file_chars)
