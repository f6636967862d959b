"""`reference_comparison`."""

import ast
import io
import tokenize
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Literal

from pydantic import Field

from coder_eval.criteria.base import Evidence, Inspection, Verdict
from coder_eval.criteria.pace import heavy
from coder_eval.criteria.problems import CannotGrade, Unreadable
from coder_eval.spec.base import WorkspacePath

_LONGEST_SOURCE = 1 << 20
_OPERATORS = {kind.__name__ for base in (ast.operator, ast.cmpop, ast.boolop) for kind in base.__subclasses__()}


class ReferenceComparison(Inspection):
    """Scores how alike a Python file and the reference's are in shape. That is no proof that the code works."""

    agent_file: WorkspacePath = Field(description="The agent's file, relative to the workspace.")
    reference_file: WorkspacePath = Field(description="The file to compare with, relative to the reference.")
    comparison_method: Literal["ast", "token", "complexity"] = Field(
        "ast", description="Compare kinds of syntax nodes, kinds of tokens, or size and cyclomatic complexity."
    )
    similarity_threshold: float | None = Field(
        None, ge=0, le=1, description="The lowest score that passes; by default `pass_threshold`, or else 0.8."
    )

    default_threshold = 0.8

    @property
    def threshold(self) -> float:
        return super().threshold if self.similarity_threshold is None else self.similarity_threshold

    @property
    def needs_reference(self) -> bool:
        return True

    def warnings(self) -> list[str]:
        if self.pass_threshold not in (None, self.threshold):
            return ["`similarity_threshold` takes the place of `pass_threshold`; remove one"]
        return super().warnings()

    def inspect(self, evidence: Evidence) -> Verdict:
        heavy()
        compare = {"ast": _by_nodes, "token": _by_tokens, "complexity": _by_complexity}[self.comparison_method]
        try:
            reference = evidence.read_text(f"$REFERENCE_DIR/{self.reference_file}")
            if not reference.strip():
                raise Unreadable("it is empty")
            compare("", reference)
        except (Unreadable, SyntaxError, ValueError) as error:
            raise CannotGrade(f"the reference's {self.reference_file} is unusable: {error}") from None
        source = evidence.workspace.read_text(self.agent_file)
        if len(source) > _LONGEST_SOURCE:
            raise Unreadable(f"{self.agent_file} is over 1 MiB, too long to compare")
        try:
            score = compare(source, reference) if source.strip() else 0.0
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise Unreadable(f"{self.agent_file} is not Python: {error}") from None
        return Verdict(score=score, details=f"similarity by {self.comparison_method}: {score:.3f}")


def _by_nodes(source: str, reference: str) -> float:
    ours, theirs = ([type(node).__name__ for node in ast.walk(ast.parse(text))] for text in (source, reference))
    matcher = SequenceMatcher(None, ours, theirs)
    replaced = ({*ours[a:b], *theirs[c:d]} for tag, a, b, c, d in matcher.get_opcodes() if tag == "replace")
    # One node in many is a small difference in shape, but `-` in the place of `+` is another program.
    return matcher.ratio() / (2 if any(kinds <= _OPERATORS for kinds in replaced) else 1)


def _by_tokens(source: str, reference: str) -> float:
    return SequenceMatcher(None, _token_kinds(source), _token_kinds(reference)).ratio()


def _token_kinds(source: str) -> list[int]:
    kinds = []
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.tokenize(io.BytesIO(source.encode()).readline):
            kinds.append(token.type)
    return kinds


def _by_complexity(source: str, reference: str) -> float:
    measures = zip((0.5, 0.3, 0.2), _measures(source), _measures(reference), strict=True)
    return sum(weight * max(0, 1 - abs(ours - theirs) / max(theirs, 1)) for weight, ours, theirs in measures)


def _measures(source: str) -> tuple[int, int, int]:
    from radon.complexity import cc_visit

    blocks = cc_visit(source)
    return sum(block.complexity for block in blocks), len(source.splitlines()), len(blocks)
