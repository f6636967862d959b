"""Takes a run directory for one executor, without overwriting anything."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from glob import glob
from itertools import count
from pathlib import Path

from attrs import evolve

from coder_eval.errors import BadInput
from coder_eval.executor.options import Options
from coder_eval.executor.station.scratch import locked
from coder_eval.plan import Plan, folder_clash
from coder_eval.rundir import EXECUTION, PLAN, RESULT


def runs_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("RUNS_DIR") or "runs").resolve()


def out_of_sight(run_dir: Path, env: Mapping[str, str]) -> tuple[Path, ...]:
    """What neither agents nor graders may read."""
    runs = runs_folder(env)
    beside = () if run_dir.is_relative_to(runs) else glob(f"*/{EXECUTION}", root_dir=run_dir.parent)
    return run_dir, runs, Path(".env").resolve(), *((run_dir.parent / name).parent for name in beside)


@contextmanager
def claim(options: Options, env: Mapping[str, str]) -> Iterator[Path]:
    """Holds the run directory. If nothing is written in it, it is as if it had never been made."""
    if options.resume and not options.run_dir:
        raise BadInput("--resume needs --run-dir, to say which run, such as --run-dir runs/latest")
    path = options.run_dir.resolve() if options.run_dir else runs_folder(env)
    made = [folder for folder in (path, *path.parents) if not folder.exists()]
    path.mkdir(parents=True, exist_ok=True)
    if not options.run_dir:
        path = _make_dated(path)
        made.insert(0, path)
    with ExitStack() as held:
        try:
            held.enter_context(locked(path))
        except BlockingIOError:
            raise BadInput(f"another coder-eval is working in {path}") from None
        held.callback(_remove_if_empty, made)
        ours = (path / EXECUTION).exists()
        if ours and not options.resume:
            raise BadInput(f"{path} already holds a run; add --resume to finish it, or name another --run-dir")
        if not ours and (path / "run.json").exists() and not (options.resume and (path / PLAN).exists()):
            raise BadInput(f"{path} holds results that coder-eval cannot resume; name another --run-dir")
        yield path


def _make_dated(parent: Path) -> Path:
    name, numbers = datetime.now().strftime("%Y-%m-%d_%H-%M-%S"), count(2)
    path = parent / name
    while True:
        try:
            path.mkdir()
        except FileExistsError:  # another run began in the same second
            path = parent / f"{name}-{next(numbers)}"
        else:
            return path


def _remove_if_empty(folders: list[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()


def link_latest(run_dir: Path, env: Mapping[str, str]) -> None:
    link = run_dir.with_name("latest")
    if run_dir.parent == runs_folder(env) and (link.is_symlink() or not link.exists()):
        fresh = link.with_name(f".latest-{os.getpid()}")
        fresh.symlink_to(run_dir.name)
        fresh.replace(link)


def outside_folders(plan: Plan, run_dir: Path, *, resume: bool) -> list[Path]:
    """Checks the trials' folders now that `${run_dir}` is known, and returns those that lie elsewhere."""
    inside = all(text.startswith("${run_dir}/") for t in plan.trials for text in (t.logging_dir, t.artifacts_dir))
    if inside and (resume or not any(entry.is_dir() for entry in run_dir.iterdir())):
        return []
    pairs = [[folder.resolve() for folder in trial.folders(run_dir)] for trial in plan.trials]
    for logs, artifacts in pairs:
        if not resume and (logs / RESULT).exists():
            raise BadInput(f"{logs} already holds a result; name another --run-dir or --logging-dir")
        if run_dir.is_relative_to(artifacts):
            raise BadInput(f"the artifacts folder {artifacts} would hold the run's own files; name another")
    resolved = zip(plan.trials, pairs, strict=True)
    if clash := folder_clash(evolve(t, logging_dir=str(logs), artifacts_dir=str(kept)) for t, (logs, kept) in resolved):
        raise BadInput(f"{clash}; change --logging-dir or --artifacts-dir")
    outside = [folder for pair in pairs for folder in pair if not folder.is_relative_to(run_dir)]
    for folder in outside:
        folder.mkdir(parents=True, exist_ok=True)  # only what exists can be hidden from the other trials
    return outside
