"""Decides whose fault it is when a criterion that runs commands fails in a way that may not be the agent's doing.

An unscored trial flatters the agent, and the agent's code can print anything. So output only raises a suspicion, and
the evidence comes from a control, where none of the agent's work is present.
"""

from attrs import evolve

from coder_eval.criteria.base import CannotGrade, Control, Controls, Criterion, Evidence, Trouble, Verdict
from coder_eval.criteria.troubles import TRACEBACK
from coder_eval.sandboxes.base import PROBE_SECONDS, shell

_ALSO_ON = {"reference": "the reference solution", "start": "the starting workspace"}


async def settle(criterion: Criterion, verdict: Verdict, trouble: Trouble, evidence: Evidence) -> Verdict:
    """Returns the verdict if the trouble is the agent's doing, and otherwise raises `CannotGrade`."""
    controls = evidence.controls
    if controls is None or evidence.read_only:
        # This is a control itself, or the trial's status is known already.
        return evolve(verdict, trouble=trouble)

    reference = await controls.verdict(criterion, "reference")
    if reference and reference.score >= criterion.threshold:
        return verdict
    if _has(reference, trouble):
        raise _broken_grader(trouble, verdict, "reference")
    if trouble.may_be_work:
        return verdict
    if trouble.is_certain or await _is_proven(trouble, controls, evidence):
        raise _broken_grader(trouble, verdict, None)
    if reference is None and _has(await controls.verdict(criterion, "start"), trouble):
        raise _broken_grader(trouble, verdict, "start")
    if trouble.message == verdict.error:
        return verdict
    return evolve(
        verdict, details=f"{verdict.details or ''}\nIf the agent's work did not cause this: {trouble.message}."
    )


async def confirm_outage(criterion: Criterion, controls: Controls) -> None:
    """Raises `DownloadFailed` if the download fails now, without the agent's work too."""
    if await controls.verdict(criterion, "reference", fresh=True) is None:
        await controls.verdict(criterion, "start", fresh=True)


def _has(control: Verdict | None, trouble: Trouble) -> bool:
    if control is None or control.trouble is None or not trouble.key:
        return False
    return control.trouble.key == trouble.digest


async def _is_proven(trouble: Trouble, controls: Controls, evidence: Evidence) -> bool:
    """The probe runs on the starting workspace too, since the agent may have removed what it looks for."""
    from coder_eval.criteria.commands.run_command import RunCommand

    if trouble.probe is None:
        return False
    output = await evidence.box.run(shell(trouble.probe, "grader", read_only_workspace=True), PROBE_SECONDS)
    if output.exit_code != 0:
        return False
    probe = RunCommand(type="run_command", description="probe", command=trouble.probe, timeout=PROBE_SECONDS)
    at_start = await controls.verdict(probe, "start", fresh=True)
    return at_start is None or at_start.score == 1


def _broken_grader(trouble: Trouble, verdict: Verdict, control: Control | None) -> CannotGrade:
    lines = [trouble.message]
    if control:
        lines[0] += f" (on {_ALSO_ON[control]} too)"
    lines += [text for text in (verdict.error, verdict.details) if text and text != trouble.message]
    # On a terminal, this heading would make the checker's crash look like coder-eval's own.
    return CannotGrade("\n".join(lines).replace(TRACEBACK, ""))
