import pytest
from typer.testing import CliRunner

from coder_eval.cli.compiling import commands
from coder_eval.compiler import CompileError, Request, compile_plan
from coder_eval.compiler.views.explain import resolved


class Compiler:
    """Compiles a project in this process, which is many times quicker than starting the command."""

    def __init__(self, project):
        self.project = project
        self.env = project.env | {"GIT_ALLOW_PROTOCOL": "file"}  # no test asks a remote repository

    def compile(self, *tasks, env=None, **flags):
        if (self.project.root / "experiment.yaml").exists():
            flags.setdefault("experiment", "experiment.yaml")
        return compile_plan(Request(tasks=tasks, env=self.env | (env or {}), **flags))

    def cli(self, *args, env=None):
        """A `BadInput` is raised, where the installed command would print it."""
        return CliRunner().invoke(commands, list(map(str, args)), env=self.env | (env or {}), catch_exceptions=False)

    def plan(self, *tasks, **flags):
        return self.compile(*tasks, **flags).plan

    def tasks(self, *tasks, **flags):
        """Each cell's resolved task."""
        plan = self.plan(*tasks, **flags)
        return [resolved(plan, cell) for cell in plan.cells]

    def errors(self, *tasks, **flags):
        with pytest.raises(CompileError) as raised:
            self.compile(*tasks, **flags)
        return [found for found in raised.value.diagnostics if found.severity == "error"]

    def experiment(self, *variants, **keys):
        listed = [{"variant_id": f"v{number}", **variant} for number, variant in enumerate(variants)]
        default = [] if "matrix" in keys else [{"variant_id": "only"}]
        return self.project.write("experiment.yaml", {"experiment_id": "test", "variants": listed or default, **keys})


@pytest.fixture
def compiler(project, monkeypatch):
    monkeypatch.chdir(project.root)
    return Compiler(project)
