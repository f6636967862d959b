"""`mine`, on a tiny repository in each language. None of them needs the network."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from coder_eval.mining.prompts.plain import TaskPrompt
from coder_eval.mining.setups import Overrides, detect
from coder_eval.mining.writing import TaskFolder, task_id_of
from tests.criteria.runners.helpers import parts, program, tool
from tests.mining.repositories import Repo, change_of
from tests.project import REPO

WRONG = "def total(prices):\n    return 0\n"
RIGHT = "def total(prices):\n    return sum(price for price in prices)\n"
TESTS = "from cart import total\n\ndef test_empty():\n    assert total([]) == 0\n"
SUMS = "\ndef test_sums():\n    assert total([1, 2]) == 3\n"


def outcomes(project):
    commits = json.loads((project.root / "out/mined.json").read_text())["commits"]
    return {each["commit"][:8]: (each["outcome"], each["reason"]) for each in commits}


def mined_prompt(project, commit, **options):
    """Mines a repository that has one candidate, which must become a task."""
    mined = project.cli("mine", "shop", "-o", "out", timeout=900, **options)
    assert (mined.code, outcomes(project)) == (0, {commit: ("kept", None)})
    return (project.root / f"out/tasks/shop-{commit}/prompt.md").read_text()


def test_python_with_reasons_for_what_is_dropped_and_a_resume(project):
    tests = TESTS + "\ndef test_never():\n    assert False\n"
    repo = Repo(project.root / "shop", {"cart.py": WRONG, "old.py": "", "test_cart.py": tests})
    kept = repo.commit("Sum", {"cart.py": RIGHT, "old.py": None, "test_cart.py": tests + SUMS})
    needless = repo.commit("Tidy", {"cart.py": f"{RIGHT}N = 1\n", "test_more.py": TESTS})
    broken = repo.commit("Break", {"cart.py": WRONG, "test_more.py": TESTS + SUMS})

    first = project.cli("mine", "shop", "-o", "out", "--limit", "2")
    second = project.cli("mine", "shop", "-o", "out")

    assert (first.code, second.code) == (1, 0)
    assert f"dropped   {needless}: its tests pass without its fix" in first.stdout
    assert f"dropped   {broken} (earlier): its tests do not pass with its fix" in second.stdout
    assert "test_sums" in outcomes(project)[broken][1]
    assert os.listdir(project.root / "out/tasks") == [f"shop-{kept}"]
    folder = project.root / f"out/tasks/shop-{kept}"
    assert "thin-prompt" in yaml.safe_load((folder / "task.yaml").read_text())["tags"]
    assert "test_sums" in (folder / "prompt.md").read_text()
    assert "test_never" not in (folder / "prompt.md").read_text()

    (folder / "prompt.md").write_text("Edited.")
    (project.root / "out/mined.json").unlink()
    assert project.cli("mine", "shop", "-o", "out", "--since", "HEAD~3").code == 0
    assert (folder / "prompt.md").read_text() == "Edited."
    assert repo.git("status", "--porcelain") == ""


def test_tests_that_hang_drop_their_candidate(project):
    endless = "import time\n\ndef total(prices):\n    time.sleep(600)\n"
    repo = Repo(project.root / "shop", {"cart.py": endless, "test_cart.py": TESTS})
    mends = repo.commit("Mend", {"cart.py": RIGHT, "test_cart.py": TESTS + SUMS})
    breaks = repo.commit("Break", {"cart.py": endless, "test_cart.py": TESTS + SUMS.replace("sums", "adds")})
    impatient = "from coder_eval.mining import miner; miner._FIRST_RUN_SECONDS = (2,)"
    main = f"{impatient}; from coder_eval.cli import main; main()"

    subprocess.run([sys.executable, "-c", main, "mine", "shop", "-o", "out"], cwd=project.root, env=project.env)

    assert outcomes(project) == {
        mends: ("dropped", "without its fix, its tests do not end within 2 s"),
        breaks: ("dropped", "with its fix, its tests do not end within 2 s"),
    }


def test_code_that_ends_the_runner_until_it_is_fixed_makes_a_task(project):
    exits = "import os\n\ndef total(prices):\n    os._exit(1)\n"
    repo = Repo(project.root / "shop", {"cart.py": exits})
    commit = repo.commit("Sum", {"cart.py": RIGHT, "test_cart.py": TESTS + SUMS})

    assert "Sum" in mined_prompt(project, commit)


def test_a_package_with_its_tests_and_a_module_that_sounds_like_one_makes_a_task(project):
    tests = TESTS.replace("from cart import", "import rules\nfrom shop.cart import")
    start = dict.fromkeys(("shop/__init__.py", "rules/__init__.py", "rules/validators.py"), "")
    repo = Repo(project.root / "shop", start | {"shop/cart.py": WRONG, "shop/test_cart.py": tests})
    commit = repo.commit("Sum", {"shop/cart.py": RIGHT, "shop/test_cart.py": tests + SUMS})

    assert "Sum" in mined_prompt(project, commit)


def test_a_set_up_that_fails_is_tried_again_and_is_confined(project):
    repo = Repo(project.root / "shop", {"cart.py": WRONG, "test_cart.py": TESTS})
    commit = repo.commit("Sum", {"cart.py": RIGHT, "test_cart.py": TESTS + SUMS})

    for _ in range(2):
        mined = project.cli("mine", "shop", "-o", "out", "--prepare", f"cat {repo.folder}/cart.py")
        assert f"unchecked {commit}: it could not be run: prepare" in mined.stdout


def test_javascript(project):
    program("node")
    test = (
        "const { test } = require('node:test');\nconst assert = require('assert');\nconst cart = require('../cart');\n"
    )
    repo = Repo(project.root / "shop", {"package.json": "{}", "cart.js": "", "test/cart.test.js": test})
    test += "test('counts in the basket', () => assert.equal(cart.countItems([1]), 1));\n"
    code = "// What is 'in the basket'.\nexports.countItems = (all) => all.length;\n"
    commit = repo.commit("Count", {"cart.js": code, "test/cart.test.js": test})

    prompt = mined_prompt(project, commit)

    assert "`countItems`" in prompt
    assert "counts in the basket" in prompt
    assert "all.length" not in prompt


def test_go_with_a_renamed_test_file(project):
    program("go")
    test = 'package cart\n\nimport "testing"\n\nfunc TestNothing(t *testing.T) {}\n'
    start = {"go.mod": "module shop\n\ngo 1.19\n", "cart.go": "package cart\n", "old_test.go": test}
    repo = Repo(project.root / "shop", start)
    code = "package cart\n\nfunc Double(n int) int {\n\treturn n + n\n}\n"
    test += "\nfunc TestDouble(t *testing.T) {\n\tif Double(2) != 4 {\n\t\tt.Fail()\n\t}\n}\n"
    commit = repo.commit("Double", {"cart.go": code, "old_test.go": None, "cart_test.go": test})

    prompt = mined_prompt(project, commit)

    assert "It takes `n int`, and returns `int`" in prompt
    assert "undefined: Double" in prompt


def test_rust_with_its_tests_in_the_source_a_denied_warning_and_a_new_dependency(project):
    program("cargo")
    manifest = '[package]\nname = "cart"\nversion = "0.1.0"\nedition = "2021"\n'
    source = "#![deny(warnings)]\nfn unused() {}\n"
    source += "pub fn fee() -> u8 {\n    N\n}\n\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn fee() {\n"
    source += "        assert_eq!(super::fee(), N);\n    }\n}\n"
    start = {"Cargo.toml": manifest, ".gitignore": "target\n", "src/lib.rs": source.replace("N", "1")}
    start |= {"rates/Cargo.toml": manifest.replace("cart", "rates"), "rates/src/lib.rs": "pub const FEE: u8 = 2;"}
    repo = Repo(project.root / "shop", start)
    manifest += '[dependencies]\nrates = { path = "rates" }\n'
    source = source.replace("N", "rates::FEE", 1).replace("N", "2")
    commit = repo.commit("Raise the fee", {"Cargo.toml": manifest, "src/lib.rs": source})
    rustup = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))

    prompt = mined_prompt(project, commit, env={"RUSTUP_HOME": rustup})

    assert "right: 2" in prompt
    assert "The dependencies in `Cargo.toml`" in prompt


def test_maven_as_far_as_its_first_run(project):
    """An audit would start Maven some twenty times, so the drafted task is only run with its reference."""
    program("mvn")
    artifacts = tool("maven") / "repository"
    sample = REPO / "tests/criteria/runners/maven"
    source, test = "src/main/java/shop/Cart.java", "src/test/java/shop/CartTest.java"
    start = {path: (sample / path).read_text() for path in ("pom.xml", source)}
    # With only its quick compiler, Java starts sooner.
    start[".mvn/jvm.config"] = "-XX:TieredStopAtLevel=1"
    fix = start[source].replace("return 0", "return java.util.Arrays.stream(prices).sum()")
    change = change_of(project.root, start, {source: fix, test: (sample / test).read_text()})
    prepare = f'mkdir -p "$HOME/.m2" && cp -R {artifacts} "$HOME/.m2"'
    folder = TaskFolder(project.root / "tasks/sum", change, detect(change, Overrides(prepare=(prepare,))), 600)
    folder.write_files()
    folder.write_task(TaskPrompt("Sum the prices.", ()))

    # A folder on PATH is readable, which stands in for the network.
    run = project.run("--type", "oracle", env={"PATH": f"{os.environ['PATH']}:{artifacts}"})

    assert parts(run, task_id_of(change), "default") == {
        "shop.CartTest.empty": ("pass_to_pass", True),
        "shop.CartTest.sums": ("fail_to_pass", True),
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "`nowhere` is no folder"),
        (["."], "not a git repository"),
        (["shop", "--since", "lately"], "--since takes"),
        (["shop", "--model", "claude-sonnet-4-6"], "ANTHROPIC_API_KEY"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(project, arguments, message):
    repo = Repo(project.root / "shop", {"cart.py": WRONG})
    repo.commit("Sum", {"cart.py": RIGHT, "test_cart.py": TESTS})

    mined = project.cli("mine", *arguments, "-o", "out")

    assert mined.code == 2
    assert message in mined.stderr
    assert not (project.root / "out").exists()
