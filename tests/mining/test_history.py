"""Which commits are candidates, and how each is split."""

import pytest

from coder_eval.mining.history import MOST_FILES, changes, reason_to_skip
from tests.mining.repositories import Repo, change_of

NO_NEW_TEST = "it changes only the layout, comments or lint settings of its tests"


def both(number):
    return {"cart.py": f"N = {number}\n", "tests/test_cart.py": f"assert N == {number}\n"}


def subjects(repo, since=None):
    return [change.subject for change in changes(repo.repository, since)]


def test_candidates_change_code_and_tests_and_a_merged_branch_is_one(tmp_path):
    repo = Repo(tmp_path / "shop", both(0))
    repo.commit("Both", both(1))
    repo.commit("Code alone", {"cart.py": "N = 2\n"})
    repo.commit("Tests and an example", {"tests/test_cart.py": "", "examples/use.py": "", "README.md": ""})
    repo.merge("Merge pull request #1 from a/b\n\nThe branch", ("Test", {"tests/test_cart.py": "x"}), ("Fix", both(3)))
    repo.merge("Merge branch 'release'", *((f"Part {n} (#{n})", both(n)) for n in (4, 5, 6)))

    assert subjects(repo) == ["Part 6 (#6)", "Part 5 (#5)", "Part 4 (#4)", "The branch", "Both"]
    assert list(changes(repo.repository, None))[3].messages == ["The branch", "Test", "Fix"]


def test_since_takes_a_tag_or_a_date(tmp_path):
    repo = Repo(tmp_path / "shop", both(0))
    repo.commit("Old", both(1), GIT_COMMITTER_DATE="2020-01-01T12:00:00")
    repo.commit("Tagged", both(2))
    repo.git("tag", "v1")
    repo.commit("New", both(3))

    assert subjects(repo, "v1") == ["New"]
    assert subjects(repo, "2021-01-01") == subjects(repo, "6 months") == ["New", "Tagged"]


@pytest.mark.parametrize(
    ("after", "reason"),
    [
        ({"t/a.test.js": 'check(\n  "a b",\n);\n'}, NO_NEW_TEST),
        ({"t/a.test.js": "/* A\n * remark. */\ncheck('a b') // lint-disable\n"}, NO_NEW_TEST),
        ({"t/a.test.js": "check('a b // c')\n"}, None),
        ({"tests/a.rs": "#![allow(\n  unused,\n)]\n#[cfg_attr(not(old), track_caller)]\n#[ignore]"}, NO_NEW_TEST),
        ({"tests/a.rs": ""}, None),
        ({"test_a.py": "import b\nimport a\nassert a==1\nassert b"}, NO_NEW_TEST),
        ({"test_a.py": "import a\nassert a == 1"}, "it only removes lines from its tests"),
        ({"test_a.py": "import a\nassert b\nassert a == 1"}, None),
        ({"a_test.go": "// Output: 2"}, None),
        ({"tests/fixtures/a.py": "# A remark."}, None),
        ({"t/a.test.js": "check('a  b')\n"}, None),
        ({f"tests/{n}.txt": "x" for n in range(MOST_FILES)}, "it changes 61 files, and a task may change 60"),
    ],
)
def test_what_is_skipped_without_running(tmp_path, after, reason):
    before = {"a.js": "1", "t/a.test.js": "check('a b')\n", "tests/a.rs": "#[ignore]", "a_test.go": "// Output: 1"}
    before["test_a.py"] = "import a\nimport b\nassert a == 1\nassert b"

    change = change_of(tmp_path, before, {"a.js": "2", **after})

    assert reason_to_skip(change) == reason


def test_the_fix_has_no_tests_prose_or_new_dependencies(tmp_path):
    before = {"package.json": "{}", "lib/a.js": "1", "test/old.js": ""}
    after = {
        "package.json": '{"devDependencies": {"eslint": "9"}}',
        "package-lock.json": "{}",
        "CHANGELOG.md": "Fixed",
        "lib/a.js": "2",
        "lib/template.md": "Data",
        "test/old.js": None,
        "test/fixtures/é x.json": "{}",
    }

    change = change_of(tmp_path, before, after)

    assert [file.path for file in change.fix] == ["lib/a.js", "lib/template.md"]
    assert (change.test_paths, change.deleted_tests) == (["test/fixtures/é x.json"], ["test/old.js"])
