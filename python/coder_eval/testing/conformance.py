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
from coder_eval.testing.script import Tokens
from coder_eval.testing.server import ModelServer

pytest.register_assert_rewrite("coder_eval.testing.scenarios")

from coder_eval.testing.scenarios import FILES, SCENARIOS, Scenario, Trial  # noqa: E402


@frozen
class Bench:
    """Runs scenarios as a user would: task files, the installed command and the default sandbox."""

    agent: Mapping[str, Any]
    sandbox: Mapping[str, Any]
    env: Mapping[str, str]
    server: ModelServer
    folder: Path

    def run(self, name: str, scenarios: Iterable[Scenario]) -> subprocess.CompletedProcess[str]:
        project = self.folder / name
        files = dict(FILES)
        for scenario in scenarios:
            files[f"tasks/{scenario.task_id}.yaml"] = json.dumps(scenario.task(self.agent, self.sandbox), indent=2)
            for cue, script in scenario.scripts().items():
                self.server.add(cue, script)
        for path, text in files.items():
            (project / path).parent.mkdir(parents=True, exist_ok=True)
            (project / path).write_text(text)
        argv = [sys.executable, "-m", "coder_eval", "run", "tasks", "--run-dir", "run", "-j", "4"]
        env = {**self.env, **self.server.env, "HTTPS_PROXY": self.server.url}
        return subprocess.run(argv, cwd=project, env=env, capture_output=True, text=True, timeout=1200)

    def trial(self, name: str, scenario: Scenario) -> Trial:
        folder = self.folder / name / "run/default" / scenario.task_id / "00"
        return Trial(
            result=json.loads((folder / "task.json").read_text()),
            workspace=folder / "artifacts" / scenario.task_id,
            contract=HARNESSES[self.agent["type"]].contract,
            server=self.server,
            cues=tuple(scenario.scripts()),
        )


class Conformance:
    """A harness enforces each setting that its contract names, refuses the others, and counts every token once."""

    harness: ClassVar[str]
    model: ClassVar[str]
    """One that has a price."""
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
        return {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}

    @classmethod
    def supports(cls, scenario: Scenario) -> bool:
        return set(scenario.needs) <= HARNESSES[cls.harness].contract.features - cls.lacks

    @pytest.fixture(scope="class")
    @classmethod
    def bench(cls, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Bench]:
        env = {"HOME": str(tmp_path_factory.mktemp("home")), "LANG": "C.UTF-8", **cls.environment()}
        with ModelServer() as server:
            yield Bench(
                {"type": cls.harness, "model": cls.model, **cls.settings},
                cls.sandbox,
                env,
                server,
                tmp_path_factory.mktemp("conformance"),
            )

    @pytest.fixture(scope="class")
    @classmethod
    def runs(cls, bench: Bench, request: pytest.FixtureRequest) -> dict[str, subprocess.CompletedProcess[str]]:
        """Runs, all at once, the scenarios that pytest has selected."""
        tests: list[Any] = [test for test in request.session.items if getattr(test, "cls", None) is cls]
        selected = [test.callspec.params["scenario"] for test in tests if test.originalname == "test_scenario"]
        batches: dict[str, list[Scenario]] = {}
        for scenario in filter(cls.supports, selected):
            batches.setdefault(scenario.batch, []).append(scenario)
        with ThreadPoolExecutor(len(SCENARIOS)) as pool:
            return dict(zip(batches, pool.map(bench.run, batches, batches.values()), strict=True))

    def test_scenario(self, scenario: Scenario, bench: Bench, runs: Mapping[str, Any]) -> None:
        if not self.supports(scenario):
            self._check_refusal(scenario, bench)
            return
        print(runs[scenario.batch].stdout, runs[scenario.batch].stderr)
        trial = bench.trial(scenario.batch, scenario)
        scenario.check(trial)
        served = Tokens.of(trial.result["total_token_usage"]), bench.server.tokens(*trial.cues)
        assert served[0] == served[1], "the record has {}, and the server served {}".format(*served)

    def test_nothing_is_sent_to_anyone_but_the_provider(self, bench: Bench, runs: Mapping[str, Any]) -> None:
        """Telemetry and update checks go by HTTPS, so they would have asked the proxy."""
        if not runs:
            pytest.skip("no scenario was run")
        assert not bench.server.tunnels, f"the proxy was asked for {bench.server.tunnels}"

    def _check_refusal(self, scenario: Scenario, bench: Bench) -> None:
        if Feature.SUBAGENTS in scenario.needs:
            pytest.skip("the harness has no sub-agents, and no setting asks for them")
        refused = bench.run(f"refused-{scenario.name}", [scenario])
        assert refused.returncode == 2 and self.harness in refused.stderr.lower(), refused.stdout + refused.stderr
        assert not bench.server.requests(*scenario.scripts())
