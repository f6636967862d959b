"""The settings of a case: those of `case.yaml`, and over them those of `prompt.md`."""

import os
from collections.abc import Collection
from typing import Any

from attrs import evolve, frozen
from pydantic import Field, field_validator

from coder_eval.compiler.diagnostics.diagnostic import CompileError, Diagnostics, compile_error
from coder_eval.compiler.diagnostics.places import KeyPath, Place
from coder_eval.compiler.diagnostics.validation import unknown_key, validate
from coder_eval.compiler.load.reading import read_document
from coder_eval.compiler.load.skill_evals.plugin_case.markdown import read_markdown
from coder_eval.spec.base import Mistake, Spec, WorkspacePath

_ABOUT_KEYS = ("schema_version", "name", "description", "expected_outcome", "tags", "plugins", "runs")
_RUN_KEYS = (
    "model",
    "max_turns",
    "timeout_seconds",
    "allowed_tools",
    "disallowed_tools",
    "append_system_prompt",
    "env",
    "artifact_publish",
    "growthbook_overrides",
)
_USUAL_RUNS = 3

_Written = dict[str, tuple[Any, Place]]


class Context(Spec):
    scaffold_script: WorkspacePath | None = None
    add_dirs: tuple[WorkspacePath, ...] = ()
    history_file: str | None = None

    @field_validator("history_file")
    @classmethod
    def _no_history(cls, path: str | None) -> None:
        if path:
            way_out = "put what was said into the prompt, or write a task file with `steps`"
            raise Mistake("not-built", "a case cannot continue a recorded conversation", way_out)


class Settings(Spec):
    schema_version: str | float = "1.0"
    name: str | None = None
    description: str | None = None
    expected_outcome: str | None = None
    tags: tuple[str, ...] = ()
    plugins: tuple[str, ...] = ()
    runs: int = Field(_USUAL_RUNS, ge=1)
    prompt: str = ""
    model: str | None = None
    max_turns: int = Field(10, ge=1)
    timeout_seconds: int = Field(300, ge=1)
    allowed_tools: tuple[str, ...] = ()
    disallowed_tools: tuple[str, ...] = ()
    append_system_prompt: str | None = None
    env: dict[str, str] = Field({})
    artifact_publish: Any = None
    growthbook_overrides: Any = None
    context: Context = Context()
    graders: tuple[dict[str, Any], ...] = ()

    @field_validator("schema_version")
    @classmethod
    def _known_version(cls, version: str | float) -> str | float:
        if str(version).partition(".")[0] != "1":
            raise Mistake("not-built", f"version {version} of this format is not known", 'write "1.1"')
        return version

    @field_validator("env")
    @classmethod
    def _own_variables(cls, env: dict[str, str]) -> dict[str, str]:
        for name in env:
            if not name.startswith("EVAL_"):
                raise ValueError(f"a case cannot set `{name}`; start each variable's name with `EVAL_`")
        return env

    @field_validator("artifact_publish", "growthbook_overrides")
    @classmethod
    def _not_internal(cls, value: Any) -> None:
        if value:
            raise Mistake("not-built", "only `claude plugin eval` itself has this setting", "remove it")


@frozen
class WrittenCase:
    folder: str
    settings: Settings
    place: Place
    """The case as a whole."""
    places: dict[str, Place]

    def place_of(self, key: str) -> Place:
        return self.places.get(key, self.place)


def read_case(folder: str, diagnostics: Diagnostics) -> WrittenCase:
    """Raises `CompileError`."""
    written: _Written = {}
    if os.path.lexists(f"{folder}/case.yaml"):
        top = Place(read_document(f"{folder}/case.yaml"))
        written |= _from_yaml(top, diagnostics)
    if os.path.lexists(f"{folder}/prompt.md"):
        file = read_markdown(f"{folder}/prompt.md")
        top = file.place
        known = (*_ABOUT_KEYS, *_RUN_KEYS)
        unknown = [unknown_key(key, known, top.below(key)) for key in file.keys if key not in known]
        if unknown:
            raise CompileError(*unknown)
        written |= {key: (value, top.below(key)) for key, value in file.keys.items()}
        if file.body:
            written["prompt"] = (file.body, file.body_place)
    places = {key: place for key, (_, place) in written.items()}

    def locate(path: KeyPath) -> Place:
        return places[str(path[0])].at(path[1:]) if path else top

    values = {key: value for key, (value, _) in written.items() if value is not None}
    settings: Settings = validate(Settings, values, locate)
    if not settings.prompt.strip():
        way_out = "write it in `prompt.md`, or as `execution.prompt` in `case.yaml`"
        raise compile_error("missing-key", "this case has no prompt", top, way_out)
    if settings.runs != _USUAL_RUNS:
        way_out = "the experiment decides how often every case runs; pass `--repeats`"
        diagnostics.warn("no-effect", "`runs` has no effect", places["runs"], way_out)
    return WrittenCase(folder, settings, top, places)


def _from_yaml(top: Place, diagnostics: Diagnostics) -> _Written:
    def known_part(data: Any, place: Place, known: Collection[str]) -> _Written:
        """`claude plugin eval` ignores an unknown key in this file, so it is only a warning here."""
        part = {}
        for key, value in validate(dict[str, Any], data or {}, place.at).items():
            if key in known:
                part[key] = (value, place.below(key))
            else:
                diagnostics.add(evolve(unknown_key(key, known, place.below(key)), severity="warning"))
        return part

    written = known_part(top.document.data, top, (*_ABOUT_KEYS, "execution", "context", "graders"))
    if "execution" in written:
        written |= known_part(*written.pop("execution"), ("prompt", *_RUN_KEYS))
    if "context" in written:
        context = known_part(*written["context"], Context.model_fields)
        written["context"] = ({key: value for key, (value, _) in context.items()}, top.below("context"))
    return written
