"""`checker_context`: where judges send their requests."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from coder_eval.spec.base import Spec

Backend = Literal["direct", "bedrock", "vertex", "foundry", "litellm"]


class ApiRoute(Spec):
    """The judges' provider and model."""

    route: Backend | None = Field(None, description="The backend that judges use. The default is the agent's.")
    model: str | None = Field(None, description="The model for judges that do not set their own.")
    params: dict[str, Any] | None = Field(None, description="With `litellm`: further arguments of each call.")
    env_params: dict[str, str] | None = Field(None, description="With `litellm`: arguments read from these variables.")

    @model_validator(mode="after")
    def _fits_route(self) -> Self:
        if self.route != "litellm" and (self.params or self.env_params):
            raise ValueError("`params` and `env_params` are for `route: litellm`; set that, or remove them")
        if self.route == "litellm" and not self.model:
            raise ValueError("`route: litellm` needs `model`: the name that the proxy knows the judge by")
        for name in ("api_key", "api_base"):
            if name in (self.params or {}):
                raise ValueError(f"a task may not hold `{name}`; name a variable for it in `env_params`")
        return self


class CheckerContext(Spec):
    """Settings shared by a task's judges."""

    api_route: ApiRoute | None = Field(None, description="The judges' provider and model.")


def api_route(context: CheckerContext | None) -> ApiRoute:
    if context is None or context.api_route is None:
        return ApiRoute()
    return context.api_route
