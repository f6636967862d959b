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
    include_patterns: tuple[WorkspacePath, ...] = Field(
        (), description="Globs of files to copy even though they would be ignored."
    )
    only: tuple[WorkspacePath, ...] = Field(
        (), description="Copy only these entries of the folder. By default all are copied."
    )
    instructions_commit: str | None = Field(
        None,
        min_length=1,
        description="Take instruction files, such as `AGENTS.md` and `.claude`, from this commit, branch or tag.",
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
    """Checks out a git commit, without any later history."""

    type: Literal["repo"]
    url: GitUrl = Field(description="The repository's URL or path, as for `git clone`.")
    commit: str | None = Field(None, description="A commit, branch or tag. The plan pins it to a commit.")
    mount_point: WorkspacePath = Field("repo", description="Where it goes in the workspace. `.` is the root.")

    @property
    def subfolder(self) -> str:
        """`mount_point` in its plainest spelling, which is empty for the root."""
        folder = os.path.normpath(self.mount_point)
        return "" if folder == "." else folder


TemplateSource = Annotated[TemplateDir | StarterFiles | Repo, Field(discriminator="type")]


class Packages(Spec):
    """A Python or Node environment in the workspace."""

    env_packages: tuple[str, ...] = Field((), description="Packages to install in it.")


class Prepare(Spec):
    """A set-up command that runs in the sandbox, with network access.

    Its result is cached for all trials that start from the same files.
    """

    command: str = Field(description="The command, which runs under `sh -c`.")
    timeout: int = Field(1800, ge=1, le=86_400, description="The time limit, in seconds.")
    fail_on_error: bool = Field(True, description="A failure ends the trial as `ERROR`, and nothing is cached.")
    inputs: tuple[WorkspacePath, ...] | None = Field(
        None,
        description=(
            "Paths or globs of the only starting files that the command needs. Tasks in which those files are "
            "equal share the cached result."
        ),
    )

    @field_validator("command")
    @classmethod
    def _reads_no_task_file(cls, command: str) -> str:
        if re.search(r"\$\{?(TASK_DIR|REFERENCE_DIR)\b", command):
            raise ValueError("`prepare` cannot read the task's folder; put the file in `template_sources`")
        return command


class Resources(Spec):
    """Limits on the machine's resources. The run refuses to start if this machine cannot enforce one."""

    timeout: int = Field(300, ge=1, description="The time limit for `uipath_eval`, in seconds.")
    max_memory_mb: int | None = Field(None, gt=0, description="The most memory for all the trial's processes together.")
    max_cpus: float | None = Field(None, gt=0, description="The most CPU cores.")
    max_pids: int | None = Field(None, gt=0, description="The most processes and threads.")
    max_disk_mb: int | None = Field(None, gt=0, description="The largest size of the workspace.")


class Grants(Spec):
    """Variables and paths beyond the default."""

    env_passthrough: tuple[str, ...] = Field((), description="Names of host variables to pass in.")
    readable: tuple[HostPath, ...] = Field((), description="Host paths that may be read.")
    writable: tuple[HostPath, ...] = Field((), description="Host paths that may be written.")


class GradingGrants(Grants):
    """Extra access for grading commands."""

    network: Network | None = Field(
        None, description="The graders' network access. The default depends on the agent's."
    )


class Sandbox(Grants):
    """The agent's starting files, and what it may access."""

    driver: str = Field("tempdir", description="`tempdir`, `docker`, or a plugin's driver.")
    isolation: Literal["auto", "bubblewrap", "landlock", "seatbelt", "none"] = Field(
        "auto",
        description="The kind of sandbox that `tempdir` uses. `auto` picks the first that works, and never `none`.",
    )
    network: Network | None = Field(
        None,
        description=(
            "The agent's network access. The default is `model` for a task with `prepare`, and otherwise `host`."
        ),
    )
    grading: GradingGrants = Field(
        GradingGrants(), description="Extra access for grading commands and `post_run`, which the agent does not get."
    )
    template_sources: tuple[TemplateSource, ...] | None = Field(
        None, description="Where the workspace's starting files come from, applied in order."
    )
    python: Packages | None = Field(Packages(), description="Creates `.venv` in the workspace. Null turns that off.")
    node: Packages | None = Field(None, description="Creates `node_modules` in the workspace.")
    prepare: tuple[Prepare, ...] = Field((), description="Commands that install and build, once for all trials.")
    limits: Resources = Field(Resources(), description="Limits on memory, CPU, processes and disk.")
    mock_path_dirs: tuple[WorkspacePath, ...] | None = Field(
        None, description="Workspace folders to put first on the agent's `PATH`."
    )
    record_cli: tuple[RecordCli, ...] | None = Field(None, description="Stub commands that record their calls.")
    ignore_patterns: tuple[str, ...] = Field(
        (),
        validation_alias=AliasChoices("ignore_patterns", "additional_ignore_patterns"),
        description=(
            "Patterns, as in `.gitignore`, that templates, globs and diffs leave out. `!name` includes a path again."
        ),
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
    def can_write_outside(self) -> bool:
        """Whether a command in the sandbox can change files of the host, apart from its own folders."""
        has_grants = bool(self.writable or self.grading.writable or self.docker.extra_mounts)
        return has_grants or self.isolation == "none"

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
