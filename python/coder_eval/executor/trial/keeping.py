"""Keeps a trial's workspace so that the agent's work can be graded again, whatever graders and `post_run` do to it."""

import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from anyio.to_thread import run_sync
from attrs import evolve

from coder_eval._core import TreeFilter, copy_tree, remove_tree
from coder_eval.errors import is_disk_full
from coder_eval.executor.machine.context import RunContext
from coder_eval.executor.trial.commands import post_run_has_work
from coder_eval.executor.trial.files import BEFORE_POST_RUN
from coder_eval.executor.trial.grading import needs_checkpoint
from coder_eval.executor.trial.values import AgentWork, KeptWork, TrialSetup
from coder_eval.records import Redactions
from coder_eval.redaction import Marks, redact_tree
from coder_eval.sandboxes.base import CLOCK_TICK_NS, Box
from coder_eval.sandboxes.workspace.checkpoint import Checkpoint, checkpoint, encode_path
from coder_eval.sandboxes.workspace.keep import move_folder, move_workspace, scrub_workspace
from coder_eval.sandboxes.workspace.prepared.view import View
from coder_eval.sandboxes.workspace.prepared.views import views_of, workspace_view


class WorkKeeper:
    """What graders change is undone. What `post_run` changes stays, and what it replaced is kept beside the result.

    Of a prepared workspace only the agent's changes are kept. They are copied out before grading, so nothing is undone.

    Inside `keeping`, call `save_checkpoint` before the graders and `keep_later_changes` after them. Read `kept` once
    `keeping` has ended.
    """

    def __init__(self, setup: TrialSetup, context: RunContext) -> None:
        self.kept = KeptWork()
        self._setup = setup
        self._context = context
        self._in_place = setup.site.workspace is not None
        self._keeps = self._in_place or context.options.preservation != "NONE"
        self._box: Box
        self._populated_ns = 0
        self._checkpoint: Checkpoint | None = None
        self._cleanups = AsyncExitStack()

    @asynccontextmanager
    async def keeping(self, box: Box) -> AsyncIterator[None]:
        """Covers the time from a fresh workspace to the end of `post_run`."""
        self._box = box
        views = views_of(box)
        self.kept = KeptWork(prepared_key=views.state.key if views else None)
        self._populated_ns = time.time_ns() - CLOCK_TICK_NS
        if not self._keeps or self._prepared_view():
            yield
            return

        if self._in_place:
            self.kept = evolve(self.kept, folder=self._setup.site.workspace)
        try:
            async with self._cleanups:
                yield
                originals_marks = await self._undo_grading()
        except BaseException:
            self.kept = evolve(self.kept, can_be_regraded=False)
            raise
        finally:
            # Work that is done in place is stored even if the trial is cancelled.
            marks = await scrub_workspace(box, self._setup.providers.secrets, in_place=self._in_place)

        if marks or originals_marks:
            self.kept = evolve(self.kept, redactions=Redactions(workspace=marks, originals=originals_marks))
        if not self._in_place:
            await move_workspace(box, self._setup.artifacts)
            self.kept = evolve(self.kept, folder=self._setup.artifacts)

    async def save_checkpoint(self, work: AgentWork) -> None:
        """Saves the work as the agent left it, if anything may change it, and notes whether it can be regraded."""
        if not self._keeps or not work.began:
            return
        criteria = self._setup.task.success_criteria
        # A server, or a container's files outside the workspace, would not be there for a regrade.
        can_be_regraded = not (work.is_broken or self._box.servers_running())
        can_be_regraded &= all(criterion.regradable for criterion in self._setup.task.all_criteria)

        view = self._prepared_view()
        if view:
            await run_sync(self._keep_changes, view, can_be_regraded)
            return
        graders_may_write = self._setup.graded and needs_checkpoint(criteria)
        if graders_may_write or (can_be_regraded and post_run_has_work(self._setup, self._box)):
            self._checkpoint = await self._take_checkpoint()
            can_be_regraded &= self._checkpoint is not None
        self.kept = evolve(self.kept, can_be_regraded=can_be_regraded)

    def _prepared_view(self) -> View | None:
        return None if self._in_place else workspace_view(self._box)

    def _keep_changes(self, view: View, can_be_regraded: bool) -> None:
        setup = self._setup
        folder = Path(tempfile.mkdtemp(prefix="kept-", dir=self._context.host.scratch))
        folder.chmod(self._box.workspace.stat().st_mode | 0o700)
        deleted: list[str] = []
        try:
            if self._context.options.keeps_starting_files and setup.task.agent.type == "none":
                self._copy_starting_files(folder)
            deleted = view.save_changes(folder, view.changed())
        except OSError as error:
            if is_disk_full(error):
                remove_tree(folder)
                raise
            can_be_regraded = False  # Work that cannot be copied, such as a tree that is too deep, is still graded.
        marks = redact_tree(folder, setup.providers.secrets) if setup.providers.secrets else {}
        move_folder(folder, setup.artifacts)
        self.kept = evolve(
            self.kept,
            folder=setup.artifacts,
            can_be_regraded=can_be_regraded,
            redactions=Redactions(workspace=marks) if marks else None,
            deleted_from_prepared=tuple(map(encode_path, deleted)),
        )

    def _copy_starting_files(self, folder: Path) -> None:
        views = views_of(self._box)
        assert views
        workspace = self._box.workspace
        build_caches = [tag.parent.name for tag in workspace.glob("*/CACHEDIR.TAG")]
        copy_tree(workspace, folder, TreeFilter(without=[*views.state.dependencies, *build_caches], exact=True))

    async def _take_checkpoint(self) -> Checkpoint | None:
        if self._context.options.workspace_dir:
            return None  # Rolling back could delete what the user wrote in their own folder meanwhile.
        saving = checkpoint(self._box, self._context.host.scratch, populated_ns=self._populated_ns)
        try:
            return await self._cleanups.enter_async_context(saving)
        except OSError as error:
            if is_disk_full(error):
                raise
            return None  # Work that cannot be copied, such as a tree that is too deep, is still graded.

    async def keep_later_changes(self) -> None:
        """What is written from now on is `post_run`'s, and stays."""
        if self._checkpoint and post_run_has_work(self._setup, self._box):
            await self._checkpoint.keep_later_changes()

    async def _undo_grading(self) -> Marks:
        """Returns the redaction marks of the files that `post_run` replaced."""
        if not self._checkpoint:
            return {}
        # They go to the run directory only once they are redacted.
        originals = self._context.host.scratch / f"originals-{id(self)}"
        added = await self._checkpoint.finish(originals)
        self.kept = evolve(self.kept, added_by_post_run=added)
        if not originals.exists():
            return {}
        return await run_sync(self._store_originals, originals)

    def _store_originals(self, originals: Path) -> Marks:
        marks = redact_tree(originals, self._setup.providers.secrets)
        move_folder(originals, self._setup.logs / BEFORE_POST_RUN)
        return marks
