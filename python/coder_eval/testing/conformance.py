"""The tests that every harness must pass. Subclass `Conformance` in a module that pytest collects."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar

import pytest
from attrs import frozen

from coder_eval.harnesses import HARNESSES
from coder_eval.harnesses.base import Feature
from coder_eval.testing.scenario import Scenario, ScenarioTrial
from coder_eval.testing.script import Tokens
from coder_eval.testing.server import ModelServer

# pytest shows the values in a failed `assert` only if it was told of the module before its import.
pytest.register_assert_rewrite("coder_eval.testing.scenarios")

from coder_eval.testing.scenarios import PROJECT_FILES, SCENARIOS  # noqa: E402

FinishedCommand = subprocess.CompletedProcess[str]


@frozen(kw_only=True)
class ScenarioRunner:
    """Runs scenarios as a user would: with task files, the installed command and the default sandbox."""

    agent: Mapping[str, Any]
    sandbox: Mapping[str, Any]
    env: Mapping[str, str]
    server: ModelServer
    folder: Path

    def run(self, batch: str, scenarios: Iterable[Scenario]) -> FinishedCommand:
        """Runs the scenarios together, in a project of the batch's own."""
        files = dict(PROJECT_FILES)
        for scenario in scenarios:
            task = scenario.task(self.agent, self.sandbox)
            files[f"tasks/{scenario.task_id}.yaml"] = json.dumps(task, indent=2)
            for cue, script in scenario.scripts().items():
                self.server.add(cue, script)

        project = self.folder / batch
        for name, text in files.items():
            path = project / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

        return subprocess.run(
            [sys.executable, "-m", "coder_eval", "run", "tasks", "--run-dir", "run", "-j", "4"],
            cwd=project,
            env={**self.env, **self.server.env, "HTTPS_PROXY": self.server.url},
            capture_output=True,
            text=True,
            timeout=1200,
        )

    def trial_of(self, scenario: Scenario) -> ScenarioTrial:
        folder = self.folder / scenario.batch / "run/default" / scenario.task_id / "00"
        return ScenarioTrial(
            result=json.loads((folder / "task.json").read_text()),
            workspace=folder / "artifacts" / scenario.task_id,
            contract=HARNESSES[self.agent["type"]].contract,
            server=self.server,
            requests=self.server.requests(scenario.prompt),
        )


class Conformance:
    """A harness enforces each setting that its contract names, refuses the others, and counts every token once."""

    harness: ClassVar[str]
    model: ClassVar[str]
    """A model that has a price."""
    settings: ClassVar[Mapping[str, Any]] = {}
    """Any other keys that the `agent` block needs."""
    sandbox: ClassVar[Mapping[str, Any]] = {}
    """Keys for the `sandbox` block, such as a driver to try."""
    lacks: ClassVar[frozenset[Feature]] = frozenset()
    """Features of the contract that this version of the program does not have, and that must be refused."""
    scenarios: ClassVar[Sequence[Scenario]] = SCENARIOS

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if metafunc.definition.name == "test_scenario":
            metafunc.parametrize("scenario", self.scenarios, ids=lambda scenario: scenario.name)

    @classmethod
    def environment(cls) -> dict[str, str]:
        """The variables to run with, apart from the model server's."""
        env = {}
        for name in ("PATH", "PYTHONPATH"):
            if name in os.environ:
                env[name] = os.environ[name]
        return env

    @classmethod
    def supports(cls, scenario: Scenario) -> bool:
        features = HARNESSES[cls.harness].contract.features - cls.lacks
        return features.issuperset(scenario.needs)

    @pytest.fixture(scope="class")
    @classmethod
    def runner(cls, tmp_path_factory: pytest.TempPathFactory) -> Iterator[ScenarioRunner]:
        home = tmp_path_factory.mktemp("home")
        env = {"HOME": str(home), "LANG": "C.UTF-8", **cls.environment()}
        with ModelServer() as server:
            yield ScenarioRunner(
                agent={"type": cls.harness, "model": cls.model, **cls.settings},
                sandbox=cls.sandbox,
                env=env,
                server=server,
                folder=tmp_path_factory.mktemp("conformance"),
            )

    @pytest.fixture(scope="class")
    @classmethod
    def runs(cls, runner: ScenarioRunner, request: pytest.FixtureRequest) -> dict[str, FinishedCommand]:
        """Runs the scenarios that pytest has selected, with all their batches at once."""
        batches: dict[str, list[Scenario]] = {}
        for scenario in cls._selected_scenarios(request.session):
            if cls.supports(scenario):
                batches.setdefault(scenario.batch, []).append(scenario)
        with ThreadPoolExecutor() as pool:
            finished = pool.map(runner.run, batches.keys(), batches.values())
            return dict(zip(batches, finished, strict=True))

    def test_scenario(self, scenario: Scenario, runner: ScenarioRunner, runs: Mapping[str, FinishedCommand]) -> None:
        if not self.supports(scenario):
            self._check_refusal(scenario, runner)
            return
        # pytest shows what is printed when the check fails.
        run = runs[scenario.batch]
        print(run.stdout, run.stderr)
        trial = runner.trial_of(scenario)
        print(trial.result["error_message"])

        scenario.check(trial)
        recorded = Tokens.of(trial.result["total_token_usage"])
        served = runner.server.tokens(*scenario.scripts())
        # No script serves a side request, such as one for a title.
        side_requests = [Tokens.of(turn["side_request_usage"]) for turn in trial.turns]
        served = Tokens.total([served, *side_requests])
        assert recorded == served, f"the record has {recorded}, and the server served {served}"

    def test_nothing_is_sent_to_anyone_but_the_provider(
        self, runner: ScenarioRunner, runs: Mapping[str, FinishedCommand]
    ) -> None:
        """Telemetry and update checks go by HTTPS, so they would have asked the proxy."""
        if not runs:
            pytest.skip("no scenario was run")
        assert not runner.server.tunnels, f"the proxy was asked for {runner.server.tunnels}"

    @classmethod
    def _selected_scenarios(cls, session: pytest.Session) -> Iterator[Any]:
        for test in session.items:
            if isinstance(test, pytest.Function) and test.cls is cls and test.originalname == "test_scenario":
                yield test.callspec.params["scenario"]

    def _check_refusal(self, scenario: Scenario, runner: ScenarioRunner) -> None:
        if Feature.SUBAGENTS in scenario.needs:
            pytest.skip("the harness has no sub-agents, and no setting asks for them")
        refused = runner.run(f"refused-{scenario.name}", [scenario])
        assert refused.returncode == 2, refused.stdout + refused.stderr
        assert self.harness in refused.stderr.lower(), refused.stderr
        assert not runner.server.requests(*scenario.scripts())
