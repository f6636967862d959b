from itertools import count

import pytest

from coder_eval import reports
from coder_eval.rundir import RunDir
from tests.project import Outcome
from tests.reports.synthetic import write_run


@pytest.fixture
def make(project):
    """Writes a run directory with its reports, and gives its path."""
    numbers = count(1)

    def make(results, **options):
        folder = write_run(project.root / f"run-{next(numbers)}", results, **options)
        reports.write_reports(RunDir.open(folder))
        return folder

    return make


@pytest.fixture
def read():
    return lambda folder, name: Outcome(0, "", "", folder).json(name)
