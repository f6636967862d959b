"""The `harbor_verifier` criterion."""

import json
import math
from typing import TYPE_CHECKING

from pydantic import Field

from coder_eval.criteria.base import CannotGrade, Criterion, Evidence, Verdict
from coder_eval.criteria.workspace import Unreadable, Workspace
from coder_eval.errors import Fault
from coder_eval.providers.context import Providers
from coder_eval.spec.base import InputPath
from coder_eval.spec.judging import CheckerContext
from coder_eval.spec.network import Network
from coder_eval.text import clipped

if TYPE_CHECKING:
    from coder_eval.sandboxes.docker.box import ContainerBox


class HarborVerifier(Criterion):
    """Runs a Harbor task's `test.sh` in the agent's own container, and scores the reward that it writes."""

    default_threshold = 1.0
    regradable = False

    tests: tuple[InputPath, ...] = Field(min_length=1, description="Folders that become `/tests`; later ones win.")
    key: str = Field("reward", description="The reward to score, unless there is only one. It is clamped to 0–1.")
    timeout: float = Field(600, gt=0, description="Seconds.")
    user: str | None = Field(None, description="Who runs the tests. Null is the image's user.")
    env: dict[str, str] = Field({}, description="Variables. A value `${NAME}` or `${NAME:-default}` is the host's.")
    network: Network | None = Field(None, description="What the tests reach, in place of `sandbox.grading.network`.")
    artifacts: tuple[str, ...] = Field(
        (), description="Paths in the container to keep in the trial's `harbor/` folder, besides `/logs`."
    )

    @property
    def reads_only(self) -> bool:
        return False

    def preflight(self, providers: Providers, checker_context: CheckerContext | None) -> None:
        from coder_eval.sandboxes.docker.engine import fill

        fill(self.env, providers.env)

    async def check(self, evidence: Evidence) -> Verdict:
        box = _container(evidence)
        await box.put("/tests", *self.tests, executable="test.sh")
        await box.put("/logs/verifier")  # This empties the folder of whatever the agent wrote there.
        output = await box.run_inside(
            "/tests/test.sh", self.timeout, user=self.user, env=self.env, network=self.network
        )
        log = clipped(evidence.redact(output.stdout + output.stderr), 4000)
        if output.exit_code is None:
            raise CannotGrade(f"test.sh ran for over {self.timeout:g} s:\n{log}")
        kept = evidence.log_dir / "harbor"
        await box.fetch(("/logs", *self.artifacts), kept, evidence.providers.secrets)
        for folder in ("/tests", "/logs/verifier"):  # The agent of a later step must not see them.
            await box.put(folder)
        try:
            rewards = _rewards(Workspace(kept / "logs/verifier"))
        except (Unreadable, ValueError, OverflowError) as error:
            raise CannotGrade(f"test.sh left no reward ({error}):\n{log}") from None
        score = min(max(self._chosen_reward(rewards), 0.0), 1.0)
        return Verdict(score=score, details=f"rewards: {json.dumps(rewards)}\n{log}")

    def _chosen_reward(self, rewards: dict[str, float]) -> float:
        if self.key in rewards:
            return rewards[self.key]
        if len(rewards) == 1:
            (only_reward,) = rewards.values()
            return only_reward
        raise CannotGrade(f"the rewards {rewards} have no `{self.key}`; set the criterion's `key`")


def _container(evidence: Evidence) -> "ContainerBox":
    from coder_eval.sandboxes.docker.box import ContainerBox

    if not isinstance(evidence.box, ContainerBox):
        raise Fault("task_invalid", "`harbor_verifier` needs `sandbox.driver: docker`")
    if evidence.iterations and not evidence.box.populated:
        raise CannotGrade("the agent's container is gone, and the tests read it; run the trial again")
    return evidence.box


def _rewards(folder: Workspace) -> dict[str, float]:
    if (folder.root / "reward.json").exists():
        rewards = json.loads(folder.read_text("reward.json"))
    else:
        rewards = {"reward": float(folder.read_text("reward.txt"))}
    if not isinstance(rewards, dict) or not all(map(_is_finite_number, rewards.values())):
        raise ValueError("a reward must be a finite number")
    return {name: float(number) for name, number in rewards.items()}


def _is_finite_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
