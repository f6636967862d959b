"""What the judges share: their keys, what they are shown, their fingerprint, and how often they are asked."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar

import anyio
from anyio import to_thread
from attrs import Factory, asdict, define, evolve
from pydantic import AfterValidator, Field

from coder_eval.criteria.base import CannotGrade, CannotShowWork, Criterion, Evidence, Verdict
from coder_eval.criteria.judges.material import Mask, Wanted, gather, is_authors
from coder_eval.criteria.judges.output import JudgeOutput, NoVerdict
from coder_eval.criteria.judges.prompt import JudgePrompt, as_text
from coder_eval.criteria.results import map_strings
from coder_eval.criteria.targets import Target
from coder_eval.records import Usage
from coder_eval.text import clipped, listed

_ATTEMPTS = 3
_RETIRED_LIMITS = ("max_dialog_chars", "max_file_chars")
_KEYS_THAT_DECIDE_NO_SCORE = {
    "description",
    "weight",
    "pass_threshold",
    "suite_thresholds",
    "capture_transcript",
    "max_transcript_chars",
    *_RETIRED_LIMITS,
}
WORKSPACE_PLACEHOLDER = "<workspace>"


@define
class JudgeRun:
    """One judge's work on one trial, over all its tries."""

    evidence: Evidence
    prompt: JudgePrompt
    log: list[str] = Factory(list)
    """What the judge said and did."""
    usages: list[Usage] = Factory(list)
    remarks: list[str] = Factory(list)
    """What the result should say of how the judge worked."""

    def spent(self, usage: Usage) -> None:
        self.usages.append(usage)
        self.evidence.spent(usage)


def workspace_paths(evidence: Evidence) -> list[str]:
    """The paths that the workspace has now, and had for the agent, longest first."""
    paths = {str(evidence.box.workspace), str(evidence.box.cwd), str(evidence.agent_cwd)}
    return sorted(paths, key=len, reverse=True)


def digest_variables(names: Sequence[str], env: Mapping[str, str]) -> str | None:
    """A value may be a secret that nothing marks as one, so this hash is slow enough to deter guessing."""
    if not names:
        return None
    values = json.dumps([env.get(name) for name in names])
    return hashlib.scrypt(values.encode(), salt=json.dumps(names).encode(), n=1 << 14, r=8, p=1).hex()


def _comparable(evidence: Evidence, text: str) -> str:
    """The text as it is in a live trial and in its regrade alike: without credentials or the workspace's path."""
    text = evidence.redact(text)
    for path in workspace_paths(evidence):
        text = text.replace(path, WORKSPACE_PLACEHOLDER)
    return text


def _unchanged(text: str) -> str:
    return text


def _shown_path(path: str) -> str:
    leaves_workspace = path.startswith("/") or ".." in path.split("/")
    if leaves_workspace and not is_authors(path):
        raise ValueError(f"`{path}` leaves the workspace; start it with `$TASK_DIR/` or `$REFERENCE_DIR/`")
    return path


class Judge(Criterion):
    """A model's opinion, by a rubric."""

    judge = True
    default_threshold = 0.7
    quotes_reference: ClassVar[bool] = True
    """The reference's text goes in the prompt."""

    enabled: bool = Field(True, description="`false` skips the judge, and its result is `not_evaluated`.")
    prompt: str = Field(pattern=r"\S", description="The rubric: what to look for, and how to score it.")
    files: tuple[Annotated[str, AfterValidator(_shown_path)], ...] = Field(
        (), description="Files, folders or globs to show: in the workspace, `$TASK_DIR/…` or `$REFERENCE_DIR/…`."
    )
    include_diff: bool = Field(True, description="Show the diff, and each file that the agent added or changed.")
    include_reference: bool = Field(True, description="Show the task's reference, if it has one.")
    include_agent_output: bool = Field(False, description="Show the agent's last reply.")
    include_tool_calls: bool = Field(False, description="Show the tool calls of the last turn.")
    include_dialog: bool = Field(False, description="Show every prompt and reply.")
    focus: Target | None = Field(
        None,
        description=(
            "Show this text in place of the diff and the conversation. The values are those of a `regex`'s `target`."
        ),
    )
    max_dialog_chars: int = Field(80_000, ge=1, description="Ignored. The dialog is always shown whole.")
    max_file_chars: int = Field(20_000, ge=1, description="Ignored. Each file is always shown whole.")
    capture_transcript: bool = Field(True, description="Write `judge-<index>.yaml` beside `task.json`.")
    max_transcript_chars: int = Field(100_000, ge=1, description="The most characters to keep in the saved transcript.")

    @property
    def active(self) -> bool:
        return self.enabled

    @property
    def rubric(self) -> str:
        return self.prompt

    def scripts(self) -> tuple[str, ...]:
        return self.files

    async def ask(self, run: JudgeRun) -> JudgeOutput:
        """Makes one try. Raises `NoVerdict` if the answer is of no use."""
        raise TypeError(f"{type(self).__name__} defines no judge")

    def fingerprint_parts(self, evidence: Evidence, prompt: JudgePrompt) -> dict[str, Any]:
        """What decides this kind's score besides its settings. A part replaces the setting of the same name."""
        raise TypeError(f"{type(self).__name__} defines no fingerprint")

    def withheld(self, evidence: Evidence) -> Callable[[str], bool]:
        """Tells whether the author keeps a changed path from this judge."""
        return lambda path: False

    def judge_fingerprint(self, evidence: Evidence) -> str:
        """No credential goes into the hash, so the fingerprint cannot confirm a guess at one."""
        comparable = partial(_comparable, evidence)
        prompt = self._build_prompt(evidence, comparable)
        parts = self.model_dump(mode="json", exclude=_KEYS_THAT_DECIDE_NO_SCORE)
        parts |= self.fingerprint_parts(evidence, prompt)
        text = json.dumps(map_strings(evidence.redact, parts), sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()

    async def check(self, evidence: Evidence) -> Verdict:
        async with evidence.providers.models.judge_slots:
            prompt = await to_thread.run_sync(self._build_prompt, evidence, _unchanged, abandon_on_cancel=True)
            run = JudgeRun(evidence, prompt)
            output = await self._ask_with_retries(run)

        material = prompt.material
        if material.left_out and output.score >= self.threshold:
            raise CannotShowWork(
                f"the judge passed the work, but there was no room to show it {listed(material.left_out)}; "
                "list generated files in `sandbox.ignore_patterns`, or shorten the judge's `files`"
            )
        findings = output.findings + tuple(run.remarks)
        not_shown = [*material.left_out, *material.unreadable]
        if not_shown:
            findings += (f"The judge was told of these, but not shown them: {listed(not_shown)}.",)
        transcript = None
        if self.capture_transcript:
            # The verdict is paid for, so another judge's failure does not discard it.
            with anyio.CancelScope(shield=True):
                transcript = await to_thread.run_sync(self._transcript, run, output)
        return Verdict(
            score=output.score,
            details=output.rationale,
            findings=findings,
            parts=output.parts,
            usage=Usage.total(run.usages),
            transcript=transcript,
        )

    async def _ask_with_retries(self, run: JudgeRun) -> JudgeOutput:
        failures = 0
        while True:
            try:
                return await self.ask(run)
            except NoVerdict as problem:
                failures += 1
                if failures == _ATTEMPTS:
                    raise CannotGrade(f"the judge gave no usable verdict in {_ATTEMPTS} tries: {problem}") from None
                run.log.append(f"(no verdict: {problem})")
                run.prompt = evolve(run.prompt, earlier_problem=str(problem))

    def _transcript(self, run: JudgeRun, output: JudgeOutput) -> dict[str, Any]:
        """The prompt is built again without credentials, since the judge's own may hold half of one, or its hash."""
        redact = run.evidence.redact
        prompt = self._build_prompt(run.evidence, redact)
        prompt = evolve(prompt, earlier_problem=run.prompt.earlier_problem)
        chars_each = self.max_transcript_chars // 3
        return {
            "criterion": self.description,
            "verdict": asdict(output, filter=lambda field, value: field.name != "parts" or bool(value)),
            "rubric": clipped(prompt.rubric, chars_each),
            "evidence": clipped(as_text(prompt.evidence), chars_each),
            "judge": clipped(redact("\n".join(run.log)), chars_each),
        }

    def _build_prompt(self, evidence: Evidence, mask: Mask) -> JudgePrompt:
        wanted = Wanted(
            files=self.files,
            diff=self.include_diff,
            withheld=self.withheld(evidence),
            reference=self.quotes_reference and self.include_reference,
            reply=self.include_agent_output,
            tool_calls=self.include_tool_calls,
            dialog=self.include_dialog,
        )
        if self.focus:
            wanted = evolve(wanted, focus=self.focus, diff=False, reply=False, tool_calls=False, dialog=False)
        return JudgePrompt(mask(self.rubric), gather(evidence, wanted, mask))
