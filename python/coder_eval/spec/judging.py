"""`checker_context`: where judges send their requests."""

from typing import Any, Literal

from pydantic import Field

from coder_eval.spec.base import Spec

Backend = Literal["direct", "bedrock", "litellm"]


class ApiRoute(Spec):
    """The judges' provider and model."""

    route: Backend | None = Field(None, description="The backend; by default the agent's.")
    model: str | None = Field(None, description="The model of judges that name none.")
    params: dict[str, Any] | None = Field(None, description="With `litellm`: further arguments of each call.")
    env_params: dict[str, str] | None = Field(None, description="With `litellm`: arguments read from these variables.")


class CheckerContext(Spec):
    """Settings shared by a task's judges."""

    api_route: ApiRoute | None = Field(None, description="The judges' provider and model.")
