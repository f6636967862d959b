"""An agent for Harbor that runs one of coder-eval's harnesses: `harbor run -a coder_eval.harbor.agent:CoderEval`.

Harbor's own process imports this, and reaches the container only through `environment`.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities

from coder_eval import __version__
from coder_eval.harbor import runtime

_RUN = """\
workspace=$PWD
cd {home}/task
{coder_eval} execute task.yaml --workspace-dir "$workspace" --run-dir /logs/agent/run --format harbor
status=$?
cp /logs/agent/run/default/trial/00/trajectory.json /logs/agent/
mkdir -p /logs/artifacts/workspace && cp -R "$workspace/." /logs/artifacts/workspace
exit $status
"""


class CoderEval(BaseAgent):  # type: ignore[misc]
    """`--ak agent='{"type": "codex"}'` overrides the task's settings, and `--ak install=COMMAND` installs the CLI."""

    capabilities = AgentCapabilities(atif=True)

    def __init__(self, *args: Any, agent: dict[str, Any] | None = None, install: str = "true", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._agent = agent or {}
        self._install = install

    @staticmethod
    def name() -> str:
        return "coder-eval"

    def version(self) -> str:
        return __version__

    async def setup(self, environment: Any) -> None:
        folders = f"mkdir -p {runtime.AGENT_FOLDER}/coder_eval {runtime.AGENT_FOLDER}/task"
        await _shell(environment, f"{folders} && {runtime.install_script()} && {self._install}", user="root")
        await environment.upload_dir(runtime.PACKAGE, f"{runtime.AGENT_FOLDER}/coder_eval")

    async def run(self, instruction: str, environment: Any, context: Any) -> None:
        exported = await _shell(environment, f"cat {runtime.AGENT_FOLDER}/settings.json 2>/dev/null || echo {{}}")
        task = json.loads(exported)
        model = {"model": self._model(task)} if self.model_name else {}
        task["agent"] = task.get("agent", {}) | self._agent | model
        # The container is the confinement, and the image's variables are part of the task.
        names = (await _shell(environment, "compgen -e")).split()
        sandbox = {
            "isolation": "none",
            "python": None,
            "env_passthrough": sorted({*names, *self.extra_env} - {"HOME", "PATH"}),
        }
        task |= {"task_id": "trial", "description": "A trial of Harbor's", "initial_prompt": instruction}
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "task.yaml")
            file.write_text(
                json.dumps(task | {"sandbox": sandbox, "success_criteria": []}, ensure_ascii=False), "utf-8"
            )
            await environment.upload_file(file, f"{runtime.AGENT_FOLDER}/task/task.yaml")
        script = _RUN.format(home=runtime.AGENT_FOLDER, coder_eval=runtime.command(runtime.AGENT_FOLDER))
        await _shell(environment, script, env=dict(self.extra_env))

    def _model(self, task: dict[str, Any]) -> str:
        """Harbor writes `provider/model`, which only the harnesses with many providers take."""
        kind = self._agent.get("type") or task.get("agent", {}).get("type")
        return str(self.model_name if kind in ("opencode", "pi") else self.model_name.rpartition("/")[2])

    def populate_context_post_run(self, context: Any) -> None:
        path = Path(self.logs_dir, "trajectory.json")
        totals = json.loads(path.read_bytes())["final_metrics"] if path.is_file() else {}
        context.n_input_tokens = totals.get("total_prompt_tokens")
        context.n_cache_tokens = totals.get("total_cached_tokens")
        context.n_output_tokens = totals.get("total_completion_tokens")
        context.cost_usd = totals.get("total_cost_usd")


async def _shell(environment: Any, script: str, **options: Any) -> str:
    done = await environment.exec(script, **options)
    if done.return_code:
        raise RuntimeError(f"coder-eval exited with {done.return_code}: {done.stdout or ''}{done.stderr or ''}")
    return str(done.stdout or "")
