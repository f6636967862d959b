"""The `reference_comparison` criterion."""

import ast
import io
import tokenize
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Literal

from pydantic import Field

from coder_eval.criteria.base import CannotGrade, Evidence, Inspection, Verdict
from coder_eval.criteria.workspace import Unreadable
from coder_eval.spec.base import WorkspacePath
from coder_eval.text import rounded_against

_LONGEST_SOURCE = 1 << 20
_OPERATORS = (ast.operator, ast.cmpop, ast.boolop)
_WEIGHTS = {"complexity": 0.5, "lines": 0.3, "blocks": 0.2}


class ReferenceComparison(Inspection):
    """Scores how similar a Python file's structure is to the reference's. This does not show that the code works."""

    agent_file: WorkspacePath = Field(description="The agent's file, relative to the workspace.")
    reference_file: WorkspacePath = Field(description="The file to compare with, relative to the reference.")
    comparison_method: Literal["ast", "token", "complexity"] = Field(
        "ast", description="Compare kinds of syntax nodes, kinds of tokens, or size and cyclomatic complexity."
    )
    similarity_threshold: float | None = Field(
        None, ge=0, le=1, description="The lowest score that passes. The default is `pass_threshold`, or else 0.8."
    )

    default_threshold = 0.8

    @property
    def threshold(self) -> float:
        if self.similarity_threshold is None:
            return super().threshold
        return self.similarity_threshold

    @property
    def needs_reference(self) -> bool:
        return True

    def warnings(self) -> list[str]:
        if self.pass_threshold not in (None, self.threshold):
            return ["`similarity_threshold` takes the place of `pass_threshold`; remove one"]
        return super().warnings()

    def inspect(self, evidence: Evidence) -> Verdict:
        reference = self._read_reference(evidence)
        source = evidence.workspace.read_text(self.agent_file)
        if len(source) > _LONGEST_SOURCE:
            raise Unreadable(f"{self.agent_file} is over 1 MiB, too long to compare")
        score = 0.0
        if source.strip():
            try:
                score = self._similarity(source, reference)
            except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
                raise Unreadable(f"{self.agent_file} is not Python: {error}") from None
        similarity = rounded_against(score, self.threshold, 3)
        return Verdict(score=score, details=f"similarity by {self.comparison_method}: {similarity}")

    def _read_reference(self, evidence: Evidence) -> str:
        try:
            reference = evidence.read_text(f"$REFERENCE_DIR/{self.reference_file}")
            if not reference.strip():
                raise Unreadable("it is empty")
            # A reference that does not parse must fail here, where the agent is not blamed for it.
            self._similarity("", reference)
        except (Unreadable, SyntaxError, ValueError) as error:
            raise CannotGrade(f"the reference's {self.reference_file} is unusable: {error}") from None
        return reference

    def _similarity(self, source: str, reference: str) -> float:
        match self.comparison_method:
            case "ast":
                return _similarity_of_nodes(source, reference)
            case "token":
                return SequenceMatcher(None, _token_kinds(source), _token_kinds(reference)).ratio()
            case "complexity":
                return _similarity_of_measures(source, reference)


def _similarity_of_nodes(source: str, reference: str) -> float:
    ours = _node_kinds(source)
    theirs = _node_kinds(reference)
    matcher = SequenceMatcher(None, ours, theirs)
    for tag, our_start, our_end, their_start, their_end in matcher.get_opcodes():
        if tag != "replace":
            continue
        swapped = ours[our_start:our_end] + theirs[their_start:their_end]
        # One node in many is a small difference in shape, but `-` in the place of `+` is another program.
        if all(issubclass(kind, _OPERATORS) for kind in swapped):
            return matcher.ratio() / 2
    return matcher.ratio()


def _node_kinds(source: str) -> list[type[ast.AST]]:
    return [type(node) for node in ast.walk(ast.parse(source))]


def _token_kinds(source: str) -> list[int]:
    """The kinds of the tokens up to the first error."""
    kinds = []
    read_line = io.BytesIO(source.encode()).readline
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.tokenize(read_line):
            kinds.append(token.type)
    return kinds


def _similarity_of_measures(source: str, reference: str) -> float:
    ours = _measures(source)
    theirs = _measures(reference)
    score = 0.0
    for measure, weight in _WEIGHTS.items():
        relative_difference = abs(ours[measure] - theirs[measure]) / max(theirs[measure], 1)
        score += weight * max(0, 1 - relative_difference)
    return score


def _measures(source: str) -> dict[str, int]:
    from radon.complexity import cc_visit

    blocks = cc_visit(source)
    return {
        "complexity": sum(block.complexity for block in blocks),
        "lines": len(source.splitlines()),
        "blocks": len(blocks),
    }
