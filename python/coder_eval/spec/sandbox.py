"""`sandbox`: what the workspace holds, and what is within reach from it."""

import os
import re
from typing import Annotated, Literal

from pydantic import AliasChoices, Field, field_validator

from coder_eval.spec.base import GitUrl, HostPath, InputPath, Spec, WorkspacePath
from coder_eval.spec.docker import Docker
from coder_eval.spec.network import Network, hosts_of
from coder_eval.spec.record_cli import RecordCli


class TemplateDir(Spec):
    """Copies a folder into the workspace."""

    type: Literal["template_dir"]
    path: InputPath = Field(description="The folder. `$VAR` is expanded.")
    mount_point: WorkspacePath = Field(".", description="Where it goes in the workspace.")
    include_patterns: tuple[WorkspacePath, ...] = Field((), description="Globs that rescue ignored files.")
    only: tuple[WorkspacePath, ...] = Field((), description="The names in the folder to copy. By default, all.")
    instructions_commit: str | None = Field(
        None, min_length=1, description="Take its `AGENTS.md`, `.claude` and the like from this commit, branch or tag."
    )


class StarterFile(Spec):
    """One file and its text."""

    path: WorkspacePath = Field(description="Where it goes in the workspace.")
    content: str = Field(description="Its text.")


class StarterFiles(Spec):
    """Writes files that are given inline."""

    type: Literal["starter_files"]
    files: tuple[StarterFile, ...] = Field(description="The files.")


class Repo(Spec):
    """Checks a git commit out, with no later history."""

    type: Literal["repo"]
    url: GitUrl = Field(description="What `git clone` would take.")
    commit: str | None = Field(None, description="A commit, branch or tag. The plan pins it to a commit.")
    mount_point: WorkspacePath = Field("repo", description="Where it goes in the workspace. `.` is the root.")

    @property
    def subfolder(self) -> str:
        """`mount_point` in its plainest spelling, which is empty for the root."""
        folder = os.path.normpath(self.mount_point)
        return "" if folder == "." else folder


TemplateSource = Annotated[TemplateDir | StarterFiles | Repo, Field(discriminator="type")]


class Packages(Spec):
    """An environment in the workspace."""

    env_packages: tuple[str, ...] = Field((), description="Packages to install in it.")


class Prepare(Spec):
    """A command that runs once for each starting state, confined and with the network. What it leaves is cached."""

    command: str = Field(description="Runs under `sh -c`.")
    timeout: int = Field(1800, ge=1, le=86_400, description="Seconds.")
    fail_on_error: bool = Field(True, description="A failure ends the trial as `ERROR`, and nothing is cached.")
    inputs: tuple[WorkspacePath, ...] | None = Field(
        None,
        description="The only starting files that it needs, as paths or globs. Tasks with equal ones share its result.",
    )

    @field_validator("command")
    @classmethod
    def _reads_no_task_file(cls, command: str) -> str:
        if re.search(r"\$\{?(TASK_DIR|REFERENCE_DIR)\b", command):
            raise ValueError("`prepare` cannot read the task's folder; put the file in `template_sources`")
        return command


class Resources(Spec):
    """Limits on the machine's resources. One that this machine cannot enforce fails the preflight."""

    timeout: int = Field(300, ge=1, description="Seconds for `uipath_eval`.")
    max_memory_mb: int | None = Field(None, gt=0, description="Memory of all the trial's processes.")
    max_cpus: float | None = Field(None, gt=0, description="CPU cores.")
    max_pids: int | None = Field(None, gt=0, description="Processes and threads.")
    max_disk_mb: int | None = Field(None, gt=0, description="Size of the workspace.")


class Grants(Spec):
    """Variables and paths beyond the default."""

    env_passthrough: tuple[str, ...] = Field((), description="Names of host variables to pass in.")
    readable: tuple[HostPath, ...] = Field((), description="Host paths that may be read.")
    writable: tuple[HostPath, ...] = Field((), description="Host paths that may be written.")


class GradingGrants(Grants):
    """What grading commands get beyond the default."""

    network: Network | None = Field(None, description="Their network, in place of the one that follows the agent's.")


class Sandbox(Grants):
    """The workspace and its confinement."""

    driver: str = Field("tempdir", description="`tempdir`, `docker`, or a plugin's driver.")
    isolation: Literal["auto", "bubblewrap", "landlock", "seatbelt", "none"] = Field(
        "auto", description="How `tempdir` confines. `auto` takes the first that works, and never `none`."
    )
    network: Network | None = Field(
        None, description="What the agent reaches. Null means `model` for a task with `prepare`, and otherwise `host`."
    )
    grading: GradingGrants = Field(
        GradingGrants(), description="What grading commands and `post_run` get, and the agent does not."
    )
    template_sources: tuple[TemplateSource, ...] | None = Field(None, description="Applied in order.")
    python: Packages | None = Field(Packages(), description="Makes `.venv` in the workspace, unless null.")
    node: Packages | None = Field(None, description="Makes `node_modules` in the workspace.")
    prepare: tuple[Prepare, ...] = Field((), description="Commands that install and build, once for all trials.")
    limits: Resources = Field(Resources(), description="Limits on memory, CPU, processes and disk.")
    mock_path_dirs: tuple[WorkspacePath, ...] | None = Field(None, description="Folders first on the agent's PATH.")
    record_cli: tuple[RecordCli, ...] | None = Field(None, description="Stub commands that record their calls.")
    ignore_patterns: tuple[str, ...] = Field(
        (),
        validation_alias=AliasChoices("ignore_patterns", "additional_ignore_patterns"),
        description="What templates, globs and diffs leave out, as in `.gitignore`. `!name` brings one back.",
    )
    docker: Docker = Field(Docker(), description="Settings of the `docker` driver.")

    def allowed_hosts(self, role: str) -> tuple[str, ...] | None:
        """The hosts that a role's commands may reach besides their model, or None if they have the host's network."""
        network = self.network or ("model" if self.prepare else "host")
        if role == "grader":
            if network == "model" and not self.prepare:
                network = "host"  # Without `prepare`, graders install what they need.
            network = self.grading.network or network
        elif role != "agent":
            return None
        return hosts_of(network)

    @property
    def limits_network(self) -> bool:
        return self.allowed_hosts("agent") is not None or self.allowed_hosts("grader") is not None

    @property
    def demands_limited_network(self) -> bool:
        """Whether the task wrote a limit, which must then be enforced, and did not just get one by default."""
        return self.network not in (None, "host") or self.grading.network not in (None, "host")

    @property
    def checkout_folder(self) -> str | None:
        """The subfolder of the workspace that holds the repository, if one does."""
        for source in self.template_sources or ():
            if isinstance(source, Repo) and source.subfolder:
                return source.subfolder
        return None
