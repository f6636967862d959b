"""The task's deadline running out during grading. A real one is at least 30 s, so this calls the grader."""

from types import SimpleNamespace

import anyio
import attrs

from coder_eval.criteria.base import Criterion, Evidence, Verdict
from coder_eval.criteria.grader import grade


def test_the_rest_of_the_read_only_criteria_still_run_once_and_only_inform(tmp_path):
    started = []

    class Check(Criterion):
        @property
        def reads_only(self):
            return self.description != "writes"

        async def check(self, evidence):
            started.append(self.description)
            if self.description == "hangs":
                await anyio.sleep_forever()
            return Verdict(score=1)

    criteria = [Check(type="check", description=name) for name in ("first", "hangs", "writes", "last")]
    used = {"box": SimpleNamespace(workspace=tmp_path), "changes": (), "providers": SimpleNamespace(secrets=())}
    evidence = Evidence(**dict.fromkeys(attrs.fields_dict(Evidence)) | used)

    grading = anyio.run(lambda: grade(criteria, evidence, timeout=0.05))

    assert (grading.timed_out, started) == (True, ["first", "hangs", "last"])
    assert [result.evaluation_status for result in grading.results] == [
        "evaluated_post_failure",
        "not_evaluated",
        "not_evaluated",
        "evaluated_post_failure",
    ]
