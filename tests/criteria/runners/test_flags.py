"""The flags that make a runner report every test."""

import pytest

from coder_eval.criteria.commands.tests.runners import runners_for


@pytest.mark.parametrize(
    ("written", "run"),
    [
        ("go test ./...", "go test -json ./..."),
        ("go test -C api ./...", "go test -C api -json ./..."),
        ("go -C api test ./...", "go -C api test -json ./..."),
        ("cargo +nightly test -q", "cargo +nightly test --no-fail-fast"),
        ("cargo --locked test", "cargo --locked test --no-fail-fast"),
    ],
)
def test_the_flag_goes_where_the_runner_takes_it(written, run):
    (runner,) = runners_for(written, hidden=())
    assert runner.with_report(written) == run
