"""What every spec is made of."""

import posixpath
import re
from collections.abc import Callable
from typing import Annotated, TypedDict

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo


class Spec(BaseModel):
    # Deferred, so that a command pays only for the schemas that it uses.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Mistake(ValueError):
    """A validator's error with its own diagnostic code. A plain `ValueError("cause; way out")` reads as well."""

    def __init__(self, code: str, cause: str, way_out: str) -> None:
        super().__init__(f"{cause}; {way_out}")
        self.code = code


class Anchors(TypedDict):
    """The validation context that turns the paths in a spec into paths on this machine."""

    host: Callable[[str], str]
    input: Callable[[str], str]


def _anchor_host(path: str, info: ValidationInfo) -> str:
    return str(info.context["host"](path)) if info.context else path


def _anchor_input(path: str, info: ValidationInfo) -> str:
    return str(info.context["input"](path)) if info.context else path


def _anchor_local(url: str, info: ValidationInfo) -> str:
    return url if ":" in url else _anchor_host(url, info)


def _inside_workspace(path: str) -> str:
    if not path.strip():
        raise ValueError("the path is empty")
    if posixpath.isabs(path) or posixpath.normpath(path).split("/")[0] == "..":
        raise ValueError(f"`{path}` leaves the workspace; write a path relative to it")
    return path


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(
            f"not a valid regular expression: {error}; put `\\` before a character that is meant literally"
        ) from None
    return pattern


HostPath = Annotated[str, AfterValidator(_anchor_host)]
"""A place on the host that is used as it is at run time, such as a granted folder."""

InputPath = Annotated[str, AfterValidator(_anchor_input)]
"""A file or folder that the plan pins by digest. A trial gets the path of a snapshot of it."""

GitUrl = Annotated[str, AfterValidator(_anchor_local)]
"""What `git clone` takes. One that is a path moves with the project."""

WorkspacePath = Annotated[str, AfterValidator(_inside_workspace)]
Regex = Annotated[str, AfterValidator(_compiles)]
