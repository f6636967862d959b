"""How coder-eval gets into a container of Harbor's: its own files are copied, and pip brings its libraries."""

import shlex
from importlib.metadata import requires
from pathlib import Path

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


def command(folder: str) -> str:
    """Runs the copy of the package in `folder`, and imports nothing from the working directory."""
    start = f"import sys; sys.path[:0] = {[folder, LIBRARIES]}; from coder_eval.cli import main; main()"
    return f'{LIBRARIES}/python -I -B -c "{start}"'
