"""What a judge or a simulated user asks a model, and what it answers, in no provider's format."""

import base64
import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol

from attrs import asdict, field, frozen

from coder_eval.providers.errors import ProviderFault
from coder_eval.records import Usage

FAULT_CATEGORY = "judge_api_error"

Json = dict[str, Any]
ReportUsage = Callable[[Usage], None]


class TooLong(ProviderFault):
    """The request does not fit in the model's context."""


@frozen
class Image:
    media_type: str
    data: bytes = field(repr=False)
    """The file's own bytes."""

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


Part = str | Image


def _as_parts(content: str | Sequence[Part]) -> tuple[Part, ...]:
    if isinstance(content, str):
        return (content,)
    return tuple(content)


@frozen
class PromptMessage:
    role: Literal["user", "assistant"]
    parts: tuple[Part, ...] = field(converter=_as_parts)

    @property
    def text(self) -> str | None:
        """The whole message as one text, or None if it has an image."""
        texts = [part for part in self.parts if isinstance(part, str)]
        if len(texts) < len(self.parts):
            return None
        return "\n".join(texts)


@frozen(kw_only=True)
class Tool:
    """The channel for a structured answer."""

    name: str
    description: str
    schema: Mapping[str, Any]
    forced: bool = False


@frozen(kw_only=True)
class Prompt:
    model: str
    """The model, as the task names it."""
    system: str
    messages: Sequence[PromptMessage]
    max_tokens: int = 8000
    temperature: float | None = None
    tool: Tool | None = None
    continues: bool = False
    """The next prompt will start with all of this one. Otherwise only `system` is likely to be sent again."""

    def as_data(self) -> Json:
        """Plain data for a fingerprint, with each image's digest in place of its bytes."""

        def plain(_owner: object, _field: object, value: Any) -> Any:
            if isinstance(value, bytes):
                return hashlib.sha256(value).hexdigest()
            return list(value) if isinstance(value, tuple) else value

        return asdict(self, value_serializer=plain)


@frozen(kw_only=True)
class Answer:
    text: str
    submitted: Sequence[Any] = ()
    """The arguments of each call of the prompt's tool."""
    cut_short_by: str | None = None
    """`max_tokens`, `refusal`, or the provider's own word. None if the model finished."""


class ModelClient(Protocol):
    """One way to reach a model."""

    def check(self) -> str:
        """Describes the route, and loads what would stall a running trial. Raises `BadInput` without credentials."""

    async def ask(self, prompt: Prompt, spent: ReportUsage) -> Answer:
        """Adds each cost to the run, and passes it to `spent`. Raises `Fault`, or `Aborted` at the spending cap."""
