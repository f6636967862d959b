"""Which files reach a workspace, and which of their changes count."""

import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coder_eval._core import TreeFilter, copy_tree
from coder_eval.sandboxes.workspace.ignore import ignore_rules
from tests.criteria.helpers import agent, criterion, writes
from tests.project import exists, succeeds
from tests.sandboxes.test_workspace import files_in, git, template

paths = st.lists(st.sampled_from(["a", "b", "build"]), max_size=2).map(lambda names: "".join(f"{n}/" for n in names))
patterns = st.sampled_from(["a", "/b", "build/", "*.log", "!x.log", "a/**", "b/*", "!b/a", "**/b/y", "a/build"])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sets(st.tuples(paths, st.sampled_from(["x.log", "y"]))), st.dictionaries(paths, st.lists(patterns)))
def test_a_copy_holds_what_git_would_add(files, ignore_files):
    contents = {folder + name: "" for folder, name in files}
    contents |= {f"{folder}.gitignore": "\r\n".join(lines) for folder, lines in ignore_files.items()}
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "source")
        git(folder, "init", "-q", "source")
        for path, text in contents.items():
            (source / path).parent.mkdir(parents=True, exist_ok=True)
            (source / path).write_text(f"\ufeff{text}")

        copy_tree(source, Path(folder, "copy"), TreeFilter(rules=ignore_rules(())))

        listed = git(source, "ls-files", "--others", "--exclude-per-directory=.gitignore")
        assert files_in(Path(folder, "copy")) == set(listed.split())


def test_a_template_keeps_sources_and_what_is_tracked_or_named(project):
    kept = ["env/a.py", "src/build/b.py", "dist/c.so", "tracked.log", "node_modules/vendored.js", "local/named.db"]
    dropped = ["other.log", "local/other.db", "py/pyvenv.cfg", "target/CACHEDIR.TAG", "data/key.txt", "x.answer.py"]
    for path in kept + dropped:
        project.write(f"start/{path}", "")
    project.write("start/.gitignore", "*.log\n/local\n")
    git(project.root, "init", "-q")
    git(project.root / "start", "add", "-f", "tracked.log", "node_modules", "data")
    sandbox = {
        "template_sources": [template("../start", mount_point="app")],
        "ignore_patterns": ["app/data/key.txt", "*.answer.*"],
    }
    edit = agent("echo more | tee app/tracked.log app/new.log")
    project.task("t", exists("app/local/named.db"), agent=edit, sandbox=sandbox)

    run = project.run()

    assert files_in(run.workspace("t") / "app") == {*kept, ".gitignore", "new.log"}
    assert run.trial("t")["changes"] == [{"path": "app/tracked.log", "kind": "modified"}]


CHANGES = {
    "source-folder": ({"must_not_change": ["src"]}, "src/env/a.py", "FAILURE"),
    "cache": ({"must_not_change": ["src"]}, "src/__pycache__/a.pyc", "SUCCESS"),
    "build-output": ({"may_change": ["src"]}, "target/debug/a", "SUCCESS"),
    "named-folder": ({"must_not_change": ["target"]}, "target/debug/a", "FAILURE"),
    "named-file": ({"must_change": ["target/debug/a"]}, "target/debug/a", "SUCCESS"),
    "named-sibling": ({"must_not_change": ["target/debug/b"]}, "target/debug/a", "SUCCESS"),
    "named-suffix": ({"must_not_change": ["**/*.log"]}, "src/new.log", "FAILURE"),
    "named-contents": ({"must_change": ["out"]}, "out/page.html", "SUCCESS"),
    "named-packages": ({"must_not_change": ["node_modules"]}, "node_modules/lib/index.js", "FAILURE"),
    "unnamed-packages": ({"may_change": []}, "node_modules/lib/index.js", "SUCCESS"),
    "tracked": ({"may_change": []}, "src/tracked.log", "FAILURE"),
    "untracked": ({"may_change": []}, "src/untracked.log", "SUCCESS"),
    "own-ignore-file": (
        {"may_change": ["**/.gitignore"]},
        ".gitignore docs/.gitignore docs/a",
        "FAILURE",
    ),
    "own-marker": ({"may_change": ["src/pyvenv.cfg"]}, "src/pyvenv.cfg src/b.py", "FAILURE"),
}


def test_a_change_counts_by_the_rules_of_the_start_and_a_regrade_agrees(project):
    start = dict.fromkeys(["src/tracked.log", "src/untracked.log", "node_modules/lib/index.js", "out/old"], "")
    start[".gitignore"] = "/target\n*.log\nout/*\n"
    keys = {"pre_run": [{"command": f"{writes(start)}; git init -q; git add -f src/tracked.log"}]}
    for name, (_, written, _) in CHANGES.items():
        project.task(name, succeeds("true"), agent=agent(writes(dict.fromkeys(written.split(), "*"))), **keys)
    first = project.run()
    for name, (rules, written, _) in CHANGES.items():
        work = agent(writes(dict.fromkeys(written.split(), "*")))
        project.task(name, criterion("files_changed", **rules), agent=work, **keys)

    regraded = project.run("--reuse", first.run_dir)

    assert project.run().statuses == regraded.statuses == {name: case[2] for name, case in CHANGES.items()}
    assert regraded.trial("named-folder")["regraded"]


def test_a_pattern_that_can_never_match_is_refused(project):
    never = ["", "!", "./a", "a/../b", "a//b", "data\\key.txt", "#a", " a", "[z-a]"]
    for number, pattern in enumerate(never):
        project.task(f"t{number}", sandbox={"ignore_patterns": [pattern]})

    refused = project.run()

    assert (refused.code, refused.stderr.count("error[invalid-pattern]")) == (2, len(never))


@pytest.mark.parametrize("target", ["../shared.py", "{root}/shared.py", "node_modules/a.js"])
def test_a_link_that_would_lead_nowhere_is_refused(project, target):
    project.write("shared.py", "")
    project.write("start/node_modules/a.js", "")
    (project.root / "start/link").symlink_to(target.format(root=project.root))
    project.task("t", sandbox={"template_sources": [template("../start")]})

    refused = project.run()

    assert (refused.code, "error[broken-link]: `link`" in refused.stderr) == (2, True)


def test_submodules_arrive_at_their_commits_and_with_nothing_later(project):
    for name, inner in (("leaf", None), ("lib", "leaf"), ("top", "lib")):
        folder = project.write(f"{name}/file", "start").parent
        git(folder, "init", "-q")
        if inner:
            git(folder, "-c", "protocol.file.allow=always", "submodule", "add", f"../{inner}", f"deps/the {inner}")
        git(folder, "add", ".")
        git(folder, "commit", "-qm", "start")
    project.write("leaf/file", "the answer")
    git(project.root / "leaf", "commit", "-qam", "solved")
    project.task("t", succeeds("true"), sandbox={"template_sources": [{"type": "repo", "url": "../top"}]})

    repo = project.run().workspace("t") / "repo"

    leaf = repo / "deps/the lib/deps/the leaf"
    assert (leaf / "file").read_text() == "start"
    assert "the answer" not in subprocess.getoutput(f"git -C '{leaf}' cat-file --batch-all-objects --batch | cat -v")
    assert git(repo, "status", "--short") == ""
    assert subprocess.run(["grep", "-rF", str(project.root), repo]).returncode == 1


def test_a_clone_gives_its_own_submodules_and_is_hidden_although_its_parent_is_readable(project):
    code = project.root.parent / "code"
    for name in ("lib", "top"):
        (code / name).mkdir(parents=True)
        (code / name / "file").write_text("start")
        git(code / name, "init", "-q")
        if name == "top":
            git(code / name, "-c", "protocol.file.allow=always", "submodule", "add", "../lib")
        git(code / name, "add", ".")
        git(code / name, "commit", "-qm", "start")
    (code / "lib").rename(code / "moved")
    (code / "top/file").write_text("the answer")
    sandbox = {"template_sources": [{"type": "repo", "url": str(code / "top")}], "readable": [str(code)]}
    looks = agent(f"cat repo/lib/file {code}/moved/file {code}/top/file > seen.txt; true")
    project.task("t", exists("seen.txt"), agent=looks, sandbox=sandbox)

    assert (project.run().workspace("t") / "seen.txt").read_text() == "startstart"


def test_a_change_at_the_bottom_of_a_deep_tree_is_seen_and_regraded(project):
    dig = "import os; [(os.mkdir('deep'), os.chdir('deep')) for _ in range(1200)]; open('last', 'w').write('found')"
    work = agent(f'touch top.txt; python3 -c "{dig}"')
    unchanged = criterion("files_changed", must_change=["deep/**/last"])
    project.task("t", unchanged, exists("**/top.txt"), succeeds("rm -r deep"), agent=work)
    try:
        first = project.run()
        project.task("t", succeeds("find deep -name last -execdir cat {} + | grep found"), agent=work)
        second = project.run("--reuse", first.run_dir)

        assert first.statuses == second.statuses == {"t": "SUCCESS"}
        assert second.trial("t")["regraded"]
    finally:
        subprocess.run(["rm", "-rf", project.root])  # too deep for pytest to remove


def test_a_link_in_a_reference_arrives_or_is_refused(project):
    project.write("solution/real.txt", "answer")
    (project.root / "solution/out.txt").symlink_to("real.txt")
    project.task("t", succeeds("grep answer out.txt"), agent={"type": "oracle"}, reference={"directory": "../solution"})
    assert project.run().statuses == {"t": "SUCCESS"}

    (project.root / "solution/far.txt").symlink_to(project.write("elsewhere.txt", "more"))
    refused = project.run()
    assert (refused.code, "error[broken-link]: `far.txt`" in refused.stderr) == (2, True)
