"""Decides whether a run of a user who is not root gets overlays for its prepared workspaces."""

from coder_eval.plan import Plan
from coder_eval.sandboxes.workspace.prepared import namespace
from coder_eval.task import Task


def allow_overlays(plan: Plan) -> None:
    """This changes the process for good, so only our own commands call it, and before they start a thread."""
    if not namespace.is_worth_trying():
        return
    if not any(plan.written(cell).get("sandbox", {}).get("prepare") for cell in plan.cells):
        return
    if all(_is_wholly_confined(plan.task(cell)) for cell in plan.cells):
        namespace.enter_if_allowed()


def _is_wholly_confined(task: Task) -> bool:
    """An unconfined command may need `sudo`, and a container engine would not see the mounts."""
    return task.sandbox.driver == "tempdir" and task.sandbox.isolation != "none" and not task.runs_on_host
