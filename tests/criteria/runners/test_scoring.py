"""Properties of the score of hidden tests."""

import random

import pytest

from coder_eval.criteria.commands.tests.reported import ReportedTest
from coder_eval.criteria.commands.tests.scoring import KnownTests, score

NAMES = [f"test_{letter}" for letter in "abcdef"]


def scored(outcomes, known):
    tests = [ReportedTest(name, outcome) for name, outcome in outcomes.items() if outcome]
    return score(tests, known, required=(), own_tests=False).score


@pytest.mark.parametrize("has_reference", [True, False])
def test_dodging_a_failing_test_or_changing_nothing_gains_nothing(has_reference):
    chance = random.Random(7)
    for _ in range(300):
        start = {name: chance.choice(["passed", "failed", "skipped"]) for name in NAMES} | {"test_a": "failed"}
        solved = {name: "passed" if outcome == "failed" else outcome for name, outcome in start.items()}
        known = KnownTests(start=start, reference=solved if has_reference else {}, may_skip=True)
        work = {name: chance.choice([outcome, solved[name]]) for name, outcome in start.items()}
        dodged = dict(work)
        for name, outcome in work.items():
            if outcome == "failed":
                dodged[name] = chance.choice(["skipped", "expected_failure", None])

        assert (scored(start, known), scored(solved, known)) == (0, 1)
        assert scored(dodged, known) <= scored(work, known)
