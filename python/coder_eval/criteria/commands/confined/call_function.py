"""Calls a `python` criterion's function. The request comes on stdin, and the answer is all that goes to stdout."""

import json
import os
import runpy
import sys
import traceback
from pathlib import Path
from types import SimpleNamespace


def main() -> None:
    request = json.load(sys.stdin)
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    task_dir, reference = Path(os.environ["TASK_DIR"]), os.environ.get("REFERENCE_DIR")
    evidence = SimpleNamespace(
        workspace=Path.cwd(),
        task_dir=task_dir,
        reference=Path(reference) if reference else None,
        output=request["turns"][-1]["reply"] if request["turns"] else "",
        **{key: [SimpleNamespace(**each) for each in request[key]] for key in ("turns", "tool_calls", "changes")},
    )
    file = task_dir / request["file"]
    sys.path += [str(file.parent), os.getcwd()]
    try:
        function = runpy.run_path(str(file)).get(request["function"])
        if not callable(function):
            sys.exit(f"{request['file']} has no function `{request['function']}`")
        json.dump(function(evidence, **request["args"]), answer)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        sys.exit(f"{request['file']}{f', line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}")
    answer.flush()


if __name__ == "__main__":
    main()
