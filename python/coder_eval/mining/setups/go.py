"""Go modules."""

import posixpath
import re

from coder_eval.mining.change import Change, Unsuitable
from coder_eval.mining.repository import Tree
from coder_eval.mining.setups.base import Setup, Step, inside, nearest_folder, present, relative, with_paths

# Each release of Go vets more, which would fail commits that were sound in their day.
_TEST = "go test -vet=off"


def detect(change: Change) -> Setup:
    tests = [path for path in change.test_paths if path.endswith("_test.go")]
    root = nearest_folder(change.start, (tests or change.test_paths)[0], ["go.mod"])
    if root is None:
        raise Unsuitable("it has no go.mod; give --prepare and --test")
    folders = sorted({posixpath.dirname(path) for path in relative(tests, root)})
    packages = [f"./{folder}".rstrip("/") for folder in folders] or ["./..."]

    tree = change.start
    module = tree.text(posixpath.join(root, "go.mod"))
    inputs = present(tree, root, ("go.mod", "go.sum"))
    build = Step(
        inside(root, with_paths("go build", _standard_packages(tree, root, module))), is_needed=False, inputs=inputs
    )
    steps = [build]
    if "require" in module and not present(tree, root, ["vendor/modules.txt"]):
        has_local_modules = re.search(r"=>\s*\.", module) or present(tree, "", ["go.work"])
        steps.append(Step(inside(root, "go mod download"), inputs=None if has_local_modules else inputs))
    steps.append(Step(inside(root, f"{_TEST} -run '^$' ./..."), is_needed=False))
    command = with_paths(f"{_TEST} -count=1", packages)
    return Setup(prepare=tuple(steps), command=inside(root, command), programs=("go",))


def _standard_packages(tree: Tree, root: str, module: str) -> list[str]:
    """Those that the module imports. Building them takes most of the time, and is the same for most commits."""
    lines = tree.repository.matching_lines(tree.commit, '^(import |\t)"[a-z][a-z0-9/]*"$', root)
    names = {line.split('"')[1] for line in lines}
    own_names = module.split()
    return sorted(name for name in names | {"testing"} if name.partition("/")[0] not in own_names)
