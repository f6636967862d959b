"""How coder-eval gets into a container of Harbor's: its own files are copied, and pip brings its libraries."""

import shlex
from importlib.metadata import requires
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

PACKAGE = Path(__file__).parent.parent
LIBRARIES = "/opt/coder-eval"
AGENT_FOLDER = "/opt/coder-eval-agent"
"""Where an exported image keeps `settings.json`, with the task's `agent` and `run_limits`, and the plugins."""


def install_script() -> str:
    """Needs Python 3.11 or later, and pip unless the image has the libraries already."""
    needed = [
        requirement for requirement in requires("coder-eval") or () if "extra" not in requirement.partition(";")[2]
    ]
    pip = f"python3 -m pip install --quiet --no-cache-dir --target {LIBRARIES} {shlex.join(needed)}"
    # The link pins the interpreter, whatever comes first on PATH later.
    return f'{{ [ -d {LIBRARIES} ] || {pip}; }} && ln -sf "$(command -v python3)" {LIBRARIES}/python'


def archive(path: Path) -> None:
    """The package as one file, since every exported task carries it."""
    with ZipFile(path, "w", ZIP_DEFLATED, strict_timestamps=False) as zipped:
        for file in sorted(PACKAGE.rglob("*")):
            if "__pycache__" not in file.parts:
                zipped.write(file, file.relative_to(PACKAGE.parent))


def command(folder: str) -> str:
    """Runs the copy of the package in `folder`, and imports nothing from the working directory."""
    start = f"import sys; sys.path[:0] = {[folder, LIBRARIES]}; from coder_eval.cli import main; main()"
    return f'{LIBRARIES}/python -I -B -c "{start}"'
