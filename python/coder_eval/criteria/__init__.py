"""The criteria, and the grader that runs them."""

from typing import Annotated

from pydantic import SerializeAsAny

from coder_eval.criteria.base import Criterion
from coder_eval.spec.kinds import Kinds

CRITERIA = Kinds[Criterion]("coder_eval.criteria", {})

AnyCriterion = Annotated[SerializeAsAny[Criterion], CRITERIA.validator()]
