import gc
import os
import signal
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.project import FAST, Project

LONGEST_FIRST = (
    "tests/testing/test_conformance.py",
    "tests/properties/",
    "tests/mining/",
    "tests/executor/",
    "tests/sandboxes/",
    "tests/providers/",
    "tests/harbor/",
    "tests/harnesses/",
    "tests/criteria/runners/",
    "tests/test_",
    "tests/compatibility/",
)
"""The short files go last, so that no worker is left alone with a long one."""

SLOW_FIXTURES = {"browser", "cluster"}
"""These start Chromium and Ray. Agent CLIs and containers come from helpers, which call `skip_if_fast`."""

# A shell's background job ignores SIGINT, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture
def project(tmp_path):
    return Project.create(tmp_path)


def pytest_addoption(parser):
    parser.addoption(
        "--fast", action="store_true", help="Skip tests that need an agent CLI, container, browser or Ray."
    )
    parser.addoption("--all", action="store_true", help="Also run the tests that are marked `exhaustive`.")


def pytest_configure(config):
    if config.getoption("--fast"):
        os.environ[FAST] = "1"
    is_worker = hasattr(config, "workerinput")
    if not is_worker:
        _put_python_first_on_path(config)


def _put_python_first_on_path(config):
    """A version manager's shim takes ten times as long to start as Python does. `.ci/check-install` goes through it."""
    folder = tempfile.TemporaryDirectory(prefix="python-")
    config.add_cleanup(folder.cleanup)
    os.chmod(folder.name, 0o755)
    python = Path(sys.base_exec_prefix, "bin", f"python{sysconfig.get_python_version()}")
    for name in ("python", "python3"):
        Path(folder.name, name).symlink_to(python)
    os.environ["PATH"] = folder.name + os.pathsep + os.environ["PATH"]


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What collection imports lasts until the end, so the garbage collector need never look at it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    items.sort(key=_rank)
    if not config.getoption("--all"):
        _leave_out_exhaustive(config, items)
    if config.getoption("--fast"):
        for item in items:
            if SLOW_FIXTURES.intersection(item.fixturenames):
                item.add_marker(pytest.mark.skip(reason="a fast run starts no browser or Ray"))


def _leave_out_exhaustive(config, items):
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("exhaustive")])
    items[:] = [item for item in items if not item.get_closest_marker("exhaustive")]


def _rank(item):
    for rank, prefix in enumerate(LONGEST_FIRST):
        if item.nodeid.startswith(prefix):
            return rank
    return len(LONGEST_FIRST)
