"""Digests of an agent judge's settings and files, for its fingerprint."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from coder_eval._core import TreeFilter, digest_tree, redact
from coder_eval.criteria.base import Evidence
from coder_eval.criteria.judges.judge import WORKSPACE_PLACEHOLDER, workspace_paths
from coder_eval.harnesses.base import Agent
from coder_eval.sandboxes.workspace.ignore import CACHES

_LARGEST_MASKED_FILE = 64 << 20


def settings_with_digests(agent: Agent) -> dict[str, Any]:
    """Plugins and settings files lie in a snapshot whose path differs from run to run, so their digests stand in."""
    settings = agent.model_dump(mode="json")
    for key, value in settings.items():
        if isinstance(value, str) and os.path.isabs(value) and os.path.isfile(value):
            settings[key] = hashlib.sha256(Path(value).read_bytes()).hexdigest()
    without_caches = TreeFilter(ignore=CACHES)
    settings["plugins"] = [digest_tree(plugin.path, without_caches) for plugin in agent.plugins or ()]
    return settings


def digest_files(root: Path, kept: TreeFilter, evidence: Evidence) -> str:
    """A digest of what the judge's copy of a folder holds.

    It is not `digest_tree`, because kept work loses its credentials and is regraded under another path.
    """
    entries = []
    pending = [""]
    while pending:
        folder = pending.pop()
        for entry in list(os.scandir(root / folder)):
            path = folder + entry.name
            if not kept.keeps(path, root):
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append(f"{path}/")
                entries.append((evidence.redact(path), "folder"))
            elif entry.is_file(follow_symlinks=False):
                entries.append((evidence.redact(path), _digest_file(entry, evidence)))
    return hashlib.sha256(json.dumps(sorted(entries)).encode()).hexdigest()


def _digest_file(entry: os.DirEntry[str], evidence: Evidence) -> str:
    status = entry.stat(follow_symlinks=False)
    with open(entry, "rb") as file:
        if status.st_size > _LARGEST_MASKED_FILE:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        else:
            content = redact(file.read(), evidence.providers.secrets)
            for path in workspace_paths(evidence):
                content = content.replace(os.fsencode(path), WORKSPACE_PLACEHOLDER.encode())
            digest = hashlib.sha256(content).hexdigest()
    is_executable = bool(status.st_mode & 0o100)
    return f"{digest} {is_executable}"
