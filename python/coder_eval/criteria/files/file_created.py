"""The `file_created` criterion."""

from pydantic import Field

from coder_eval.criteria.base import Evidence, Inspection, Verdict
from coder_eval.criteria.targets import created_files
from coder_eval.criteria.workspace import Glob
from coder_eval.spec.base import WorkspacePath
from coder_eval.text import listed


class FileCreated(Inspection):
    """Passes when the agent created a file that matches. A file that was there at the start does not count."""

    default_threshold = 1.0

    path: WorkspacePath = Field(description="A file's path or a glob, relative to the workspace.")
    exists: bool = Field(True, description="With `false`, it passes only if the agent created no such file.")

    def inspect(self, evidence: Evidence) -> Verdict:
        glob = Glob(self.path)
        matches = [path for path in created_files(evidence) if glob.matches(path)]
        details = f"created: {listed(matches)}" if matches else f"no new file matches {self.path}"
        return Verdict(score=float(bool(matches) == self.exists), details=details)
