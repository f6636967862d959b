"""The recordings of one trial, one for each process of its agent, under `--record` and `--replay`."""

from pathlib import Path

from attrs import Factory, define

from coder_eval.harnesses.base import Agent
from coder_eval.harnesses.process.plugins import StagedPlugins
from coder_eval.providers.context import Providers
from coder_eval.providers.gateway.authored import AuthoredFiles
from coder_eval.providers.gateway.recording import Placeholders, Recording, RecordingHeader, read_header
from coder_eval.providers.gateway.requests import strings_in
from coder_eval.providers.routes import Route, secrets_in
from coder_eval.sandboxes.base import Box


@define(kw_only=True)
class TrialRecordings:
    """Its methods do file I/O, so call them in a thread."""

    agent: Agent
    agent_fingerprint: str | None
    box: Box
    providers: Providers
    plugins: StagedPlugins
    record_dir: Path | None
    replay_dir: Path | None

    _first_header: RecordingHeader = Factory(RecordingHeader)
    _files: AuthoredFiles = Factory(AuthoredFiles)

    @property
    def version(self) -> int:
        """The format of the recordings that are replayed, or else the newest. Recording a replay keeps its format."""
        return self._first_header.format_version

    def read_version(self) -> None:
        path = _recording_path(self.replay_dir, 1)
        # An agent that does not use the gateway has no recording, and needs none.
        if path and path.exists():
            self._first_header = read_header(path)

    def upstream_url(self, route: Route) -> str:
        """Where the requests go, or in a replay, where they went."""
        return self._first_header.upstream_url or route.base_url

    def open(self, number: int, prompt: str, route: Route) -> Recording:
        """The recording of the trial's process with this number, counted from 1."""
        placeholders = self._placeholders(route)
        file_digests = []
        if number == 1 and self.version > 1:
            self._files = self._read_authored_files(placeholders)
            file_digests = sorted(self._files.digests)
        system_prompt = self.agent.system_prompt or ""
        header = RecordingHeader(
            format_version=self.version,
            prompt=placeholders.digest(f"{system_prompt}\0{prompt}"),
            agent_fingerprint=self.agent_fingerprint,
            upstream_url=placeholders.portable(self.upstream_url(route)),
            files=file_digests,
        )
        return Recording(
            header=header,
            placeholders=placeholders,
            record_to=_recording_path(self.record_dir, number),
            replay_from=_recording_path(self.replay_dir, number),
            changed_files=self._files.changed,
        )

    def _placeholders(self, route: Route) -> Placeholders:
        folders = {
            "workspace": self.box.cwd,
            "home": self.box.home,
            "trial": self.box.home.parent,
            "scratch": self.providers.scratch,
        }
        if self.plugins.skills_folder:
            folders["skills"] = self.plugins.skills_folder
        secrets = self.providers.secrets if self.version > 1 else secrets_in(self.providers.env)
        return Placeholders(folders, [route.key, *secrets])

    def _read_authored_files(self, placeholders: Placeholders) -> AuthoredFiles:
        # With the same fingerprint the author has changed nothing, so a file that differs was made by `pre_run`.
        is_same_task = self.agent_fingerprint and self.agent_fingerprint == self._first_header.agent_fingerprint
        files = AuthoredFiles()
        if self.replay_dir and not is_same_task:
            files.recorded = frozenset(self._first_header.files)
        elif not self.record_dir:
            return files

        files.add_folder("", self.box.workspace)
        for name, folder in zip(self.plugins.names, self.plugins.folders, strict=True):
            files.add_folder(f"{name}/", folder)
        # The paths of plugins differ in every run.
        settings = self.agent.model_dump(mode="json", exclude={"plugins"}, exclude_defaults=True)
        text = "\n".join(string.text for string in strings_in(settings))
        files.add_text("the agent's settings", placeholders.portable(text))
        return files


def _recording_path(folder: Path | None, number: int) -> Path | None:
    if folder is None:
        return None
    return folder / f"replies-{number}.jsonl"
