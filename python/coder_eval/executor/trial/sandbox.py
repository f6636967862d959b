"""Opens a trial's sandbox."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from attrs import evolve

from coder_eval.errors import Fault
from coder_eval.executor.machine.context import RunContext
from coder_eval.executor.trial.values import TrialSetup
from coder_eval.sandboxes.base import Box, Site
from coder_eval.sandboxes.workspace.prepared.views import views_of


@asynccontextmanager
async def open_sandbox(setup: TrialSetup, context: RunContext, site: Site | None = None) -> AsyncIterator[Box]:
    """`site` takes the place of the trial's own. Raises `Fault` if the workspace cannot be prepared."""
    spec = setup.task.sandbox
    site = evolve(site or setup.site, on_refusal=setup.refusals.add)
    if spec.driver != "tempdir":
        site = evolve(
            site,
            keeps_leftovers=bool(setup.task.verifiers),
            has_instructions=setup.task.agent.instructions is not None,
        )
    async with context.driver(spec).open(spec, site) as box:
        if spec.prepare and not views_of(box):
            raise Fault("task_invalid", f"the driver `{spec.driver}` does not support `sandbox.prepare`")
        # Only now are the starting files known, since a repository or an image may bring them.
        secrets = setup.providers.secrets
        # What `prepare` wrote may hold a secret that it was given, so a prepared workspace makes none public.
        if secrets and not spec.prepare:
            starting_folders = [folder for folder, _ in box.origins]
            secrets[:] = await context.secrets.without_those_in(starting_folders, secrets)
        yield box
