"""The `harbor_verifier` criterion."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from anyio.to_thread import run_sync
from pydantic import Field, model_validator

from coder_eval import _core
from coder_eval.criteria.base import CannotGrade, Criterion, Evidence, Verdict
from coder_eval.criteria.commands.harbor_verifier.artifacts import (
    Artifact,
    CollectCommand,
    collect,
    hand_over,
    with_defaults,
)
from coder_eval.criteria.commands.harbor_verifier.rewards import MAIN_KEY, NoReward, read_rewards, score_of
from coder_eval.criteria.workspace import Unreadable, Workspace
from coder_eval.errors import Fault
from coder_eval.providers.context import Providers
from coder_eval.sandboxes.base import TESTS, VERIFIER_LOGS, Box, Site
from coder_eval.spec.base import InputPath
from coder_eval.spec.judging import CheckerContext
from coder_eval.spec.network import Network
from coder_eval.spec.reward import Reward
from coder_eval.spec.sandbox import Sandbox
from coder_eval.text import clipped

if TYPE_CHECKING:
    from coder_eval.sandboxes.docker.box import ContainerBox

_LOG = "test-stdout.txt"
_RUN_TESTS = f"{TESTS}/test.sh > {VERIFIER_LOGS}/{_LOG} 2>&1"
_MAKE_READY = f"""
mkdir -p -m 777 {VERIFIER_LOGS}
rm -f {VERIFIER_LOGS}/reward.txt {VERIFIER_LOGS}/reward.json
chmod +x {TESTS}/test.sh
"""
_READY_SECONDS = 60


class HarborVerifier(Criterion):
    """Runs a Harbor task's `test.sh`, in the agent's container or in one of its own, and scores the reward."""

    default_threshold = 1.0
    regradable = False
    gives_rewards = True

    tests: tuple[InputPath, ...] = Field(
        (), description="Folders that are merged into `/tests`. Later folders overwrite earlier ones."
    )
    environment: Sandbox | None = Field(
        None,
        description=(
            "A separate container for the tests, which gets only the artifacts. By default they run in the agent's."
        ),
    )
    key: str = Field(
        MAIN_KEY,
        description=(
            "The name of the reward to score. If there are several and none is named `reward`, the default is "
            "their mean."
        ),
    )
    out_of: float = Field(
        1, gt=0, allow_inf_nan=False, description="The reward that earns a score of 1. A higher reward also scores 1."
    )
    timeout: float = Field(600, gt=0, description="The time limit, in seconds. Tests that take longer score 0.")
    user: str | None = Field(None, description="The user that runs the tests. The default is the image's user.")
    env: dict[str, str] = Field(
        {}, description="Environment variables. A value of `${NAME}` or `${NAME:-default}` is read from the host."
    )
    network: Network | None = Field(
        None, description="The tests' network access. It overrides `sandbox.grading.network`."
    )
    collect: tuple[CollectCommand, ...] = Field((), description="Commands that run before artifacts are collected.")
    artifacts: tuple[Artifact, ...] = Field(
        (), description="What to save in the trial's `harbor/` folder, besides `/logs`. A plain path means `source`."
    )

    @model_validator(mode="after")
    def _has_tests(self) -> Self:
        if self.environment and self.environment.driver != "docker":
            raise ValueError("a separate verifier runs in a container; write `driver: docker` in `environment`")
        if not self.tests and not self.environment:
            raise ValueError("there are no tests; add `tests`, or an `environment` whose image has `/tests/test.sh`")
        return self

    @property
    def reads_only(self) -> bool:
        return False

    def sandboxes(self) -> tuple[Sandbox, ...]:
        return (self.environment,) if self.environment else ()

    def with_settings(self, reward: Reward) -> Self:
        changes = reward.model_dump(include={"key", "out_of"}, exclude_none=True)
        if reward.pass_mark:
            # Scores are rounded in this way, so a reward that equals the mark passes.
            changes["pass_threshold"] = round(reward.pass_mark / (reward.out_of or self.out_of), 12)
        return self.model_copy(update=changes)

    def preflight(self, providers: Providers, checker_context: CheckerContext | None) -> None:
        from coder_eval.sandboxes.docker.engine import fill

        fill(self.env, providers.env)

    async def check(self, evidence: Evidence) -> Verdict:
        box = _container(evidence.box)
        if evidence.iterations and not box.populated:
            raise CannotGrade("the agent's container is gone, and the tests read it; run the trial again")
        await box.let_leftovers_start()
        async with box.files.temporary_folder() as folder:
            collected = folder / "collected"
            logs = folder / "verifier"
            await collect(box, self.collect, with_defaults(self.artifacts), collected)
            if self.environment:
                has_ended = await self._test_separately(self.environment, evidence, collected, logs)
            else:
                has_ended = await self._test_in_place(box, logs)
            await box.files.download("/logs", folder / "logs")
            try:
                return await self._verdict(logs, has_ended, evidence)
            finally:
                await run_sync(_keep, folder, evidence)

    async def _test_in_place(self, box: "ContainerBox", logs: Path) -> bool:
        """Returns whether the tests ended in time."""
        tests, verifier_logs = await box.files.verifier_folders()
        await self._upload_tests(box, tests)
        output = await box.run_inside(
            _RUN_TESTS, self.timeout, user=self.user, env=self.env, network=self.network, private=True
        )
        await box.files.download(verifier_logs, logs)
        for folder in (tests, verifier_logs):  # The agent of a later step must not see them.
            await box.files.empty(folder)
        return output.exit_code is not None

    async def _test_separately(self, environment: Sandbox, evidence: Evidence, collected: Path, logs: Path) -> bool:
        async with evidence.open_box(environment, Site()) as opened:
            box = _container(opened)
            await box.files.empty(VERIFIER_LOGS)
            await hand_over(with_defaults(self.artifacts), collected, box)
            if self.tests:
                await self._upload_tests(box, TESTS)
            await box.run_inside(_MAKE_READY, _READY_SECONDS, user="0", env={}, role="agent")
            # The container is the verifier's own, so it has the network of that sandbox's agent.
            output = await box.run_inside(
                _RUN_TESTS, self.timeout, user=self.user, env=self.env, role="agent", network=self.network
            )
            await box.files.download(VERIFIER_LOGS, logs)
        return output.exit_code is not None

    async def _upload_tests(self, box: "ContainerBox", target: str) -> None:
        async with box.files.temporary_folder() as folder:
            await box.files.lay_out(folder, self.tests, executable="test.sh")
            await run_sync(_open_to_all, folder)
            await box.files.upload(folder, target)

    async def _verdict(self, logs: Path, has_ended: bool, evidence: Evidence) -> Verdict:
        log = await run_sync(_read_log, logs, evidence)
        if not has_ended:
            return Verdict(score=0.0, error=f"test.sh ran for over {self.timeout:g} s", details=log)
        rewards = {}
        try:
            rewards = read_rewards(logs)
            # As in Harbor, a reward that one step lacks is 0 there.
            lacking = {self.key: 0.0} if evidence.step is not None and self.key != MAIN_KEY else {}
            score = score_of(lacking | rewards, self.key, self.out_of)
        except NoReward as problem:
            if not await self._rewards_the_reference(evidence):
                raise CannotGrade(f"{problem}:\n{log}") from None
            return Verdict(score=0.0, error=str(problem), details=log, rewards=rewards)
        return Verdict(score=score, details=f"rewards: {json.dumps(rewards)}\n{log}", rewards=rewards)

    async def _rewards_the_reference(self, evidence: Evidence) -> bool:
        """Whether the reference gets a reward. If so, the tests work, and a missing reward is the agent's doing."""
        if evidence.controls is None:
            return False
        try:
            verdict = await evidence.controls.verdict(self, "reference")
        except CannotGrade:
            return False
        return verdict is not None and verdict.error is None


def _container(box: Box) -> "ContainerBox":
    from coder_eval.sandboxes.docker.box import ContainerBox

    if not isinstance(box, ContainerBox):
        raise Fault("task_invalid", "`harbor_verifier` needs `sandbox.driver: docker`")
    return box


def _open_to_all(folder: Path) -> None:
    """Makes the tests readable by all, since root owns them and any user may run them."""
    for path in folder.rglob("*"):
        if not path.is_symlink():
            path.chmod(path.stat().st_mode | (0o555 if path.is_dir() else 0o444))


def _read_log(logs: Path, evidence: Evidence) -> str:
    with suppress(Unreadable):
        return clipped(evidence.redact(Workspace(logs).read_text(_LOG, errors="replace")), 4000)
    return ""


def _keep(folder: Path, evidence: Evidence) -> None:
    """Stores redacted copies of the logs and the artifacts beside the trial's result."""
    kept = evidence.log_dir / "harbor"
    if evidence.step is not None:
        kept /= f"step-{evidence.step + 1}"
    _core.remove_tree(kept)
    # What the agent wrote in its own folder of that name must not be mistaken for the verifier's logs.
    _core.remove_tree(folder / "logs/verifier")
    _core.scrub_tree(folder, evidence.providers.secrets, 0)
    for name, place in (("logs", "logs"), ("collected", ""), ("verifier", "logs/verifier")):
        if (folder / name).is_dir():
            _core.copy_tree(folder / name, kept, _core.TreeFilter(links=False), place)
