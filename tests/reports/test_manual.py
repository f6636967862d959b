import re
import subprocess
from pathlib import Path

import yaml

from coder_eval.spec.gate import Gate
from tests.project import CODER_EVAL, REPO, scripted
from tests.reports.synthetic import realistic_run


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPO / "docs" / page).read_text(), re.S)


def test_the_example_gate_is_valid():
    assert len(Gate.model_validate(yaml.safe_load(blocks("ci.md", "yaml")[0])["gate"]).rules) == 2


def test_the_python_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, shard in {"shard-1": (1, 2), "shard-2": (2, 2), "last-release": None}.items():
        realistic_run(tmp_path / "runs" / name, tasks=4, variants=2, repeats=2, shard=shard)
    exec(blocks("python.md", "python")[1], {})
    assert "no longer dropped" in capsys.readouterr().out


def test_the_nightly_workflow_runs_as_written(project):
    jobs = yaml.safe_load(blocks("ci.md", "yaml")[1])["jobs"]
    summary = project.root / "summary.md"
    path = f"{Path(CODER_EVAL).parent}:{project.env['PATH']}"

    def job(name, **env):
        """As GitHub runs it, but for installing. What the jobs cache or upload stays where it is."""
        summary.write_text("")
        for step in jobs[name]["steps"]:
            if "coder-eval" in step.get("run", ""):
                env_of_step = {**project.env, "PATH": path, "GITHUB_STEP_SUMMARY": str(summary), **env}
                code = subprocess.run(["bash", "-e", "-c", step["run"]], cwd=project.root, env=env_of_step).returncode
                if code and not step.get("continue-on-error"):
                    return code, summary.read_text()
        return 0, summary.read_text()

    def night():
        for shard in jobs["nightly"]["strategy"]["matrix"]["shard"]:
            job("nightly", SHARD=str(shard))
        return job("gate")

    project.write(
        "experiment.yaml", {"experiment_id": "ci", "variants": [{"variant_id": "main"}], "gate": {"min_pass_rate": 0.5}}
    )
    project.task("hello", agent=scripted("touch out.txt"))
    project.task("steady", agent=scripted("touch out.txt"))
    code, text = night()
    assert (code, "10 of 10" in text) == (0, True)
    project.task("steady", agent=scripted("true"))
    code, text = night()
    assert (code, "steady fell from 5/5 to 0/5" in text) == (1, True)
    assert "Gate failed" in (project.root / "report.html").read_text()
