"""Where a provider's API is, and the key to it."""

from collections.abc import Mapping
from typing import Literal

from attrs import field, frozen

from coder_eval.spec.judging import Backend

Protocol = Literal["anthropic", "openai", "google", "bedrock"]


@frozen(kw_only=True)
class Route:
    protocol: Protocol
    base_url: str
    """As the provider's own SDK takes it: with `/v1` for OpenAI, without it for the others. No trailing slash."""
    key: str = field(repr=False)
    bearer: bool = False
    """An Anthropic key that goes in `Authorization`, as a proxy wants it, and not in `x-api-key`."""
    region: str | None = None


def find_route(provider: str | None, backend: Backend, env: Mapping[str, str]) -> Route | None:
    """None when `env` has no key for the provider. Raises `BadInput` when the backend lacks one of its variables."""
    ...


def model_id(model: str | None, provider: str | None, backend: Backend, env: Mapping[str, str]) -> str | None:
    """The name that this backend knows the model by. With no model, the backend's `*_MODEL` variable."""
    ...
