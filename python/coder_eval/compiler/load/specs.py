"""The keys of task and experiment files that only the compiler reads."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from coder_eval.compiler.request import MAX_SEED
from coder_eval.providers.prices import Rate
from coder_eval.spec.base import Mistake, Spec
from coder_eval.spec.gate import DEFAULT_MARGIN, Gate, VerdictOn
from coder_eval.spec.limits import MAX_REPEATS
from coder_eval.spec.providers import Provider, ProviderName

_KEBAB = r"[a-z0-9]+(-[a-z0-9]+)*"
_TAG = re.compile(f"{_KEBAB}(:{_KEBAB})?")
_UNSAFE_IN_ID = re.compile(r"^[.\s-]|\s$|[\x00-\x1f\x7f-\x9f/\\$]")
_RUN_FILE = re.compile(
    r"(plan|run|execution|experiment|variant|suite|report|junit|inputs|spend)\.(jsonl?|md|html|log|xml)", re.IGNORECASE
)
_LONGEST_ID_BYTES = 200


def folder_name(name: str) -> str:
    """Returns an id that is safe as the name of a folder in a run directory. Raises `Mistake` for any other."""
    if not name or _UNSAFE_IN_ID.search(name) or len(name.encode()) > _LONGEST_ID_BYTES:
        way_out = "use letters, digits, `-`, `_` and `.`, starting with a letter or digit"
        way_out += f", {_LONGEST_ID_BYTES} bytes at most"
        raise Mistake("unsafe-id", f"`{name:.80}` cannot be the name of a folder", way_out)
    if _RUN_FILE.fullmatch(name):
        cause = f"`{name}` is the name of a file in every run directory"
        raise Mistake("unsafe-id", cause, "choose another id")
    return name


def _checked_tag(tag: str) -> str:
    if not _TAG.fullmatch(tag):
        raise ValueError(f"`{tag}` is not a tag; write `kebab-case` or `key:value`, in lower case")
    return tag


Id = Annotated[str, AfterValidator(folder_name)]
Tag = Annotated[str, AfterValidator(_checked_tag)]
Repeats = Annotated[int, Field(ge=1, le=MAX_REPEATS)]
PartialBlock = dict[str, Any] | None
"""One layer's share of a block, which is validated once it is merged."""


class Dataset(Spec):
    """Makes one task of each row. `${row.NAME}` in the prompts and criteria is that row's value."""

    paths: tuple[str, ...] | None = Field(None, min_length=1, description="JSONL, CSV or TSV files, joined in order.")
    rows: tuple[dict[str, Any], ...] | None = Field(
        None, min_length=1, description="Rows written inline, in place of `paths`."
    )
    id_field: str = Field("id", description="The field that holds each row's id.")
    sample_per_stratum: int | None = Field(None, ge=1, description="Rows to keep for each value of `stratify_field`.")
    stratify_field: str = Field(
        "expected_skill", description="The field that groups the rows for `sample_per_stratum`."
    )
    sample_seed: int | None = Field(
        None, description="The seed for `sample_per_stratum`. The default is the plan's seed."
    )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        has_paths = self.paths is not None
        has_rows = self.rows is not None
        if has_paths == has_rows:
            raise ValueError("a dataset needs exactly one source; write either `paths` or `rows`")
        return self


class Header(Spec):
    """The keys of a task file that no layer changes."""

    task_id: Id = Field(
        description="The task's name, which is also used as a folder name. It must be unique, ignoring case."
    )
    description: str = Field(description="Shown in reports and to the simulated user, never to the agent.")
    tags: tuple[Tag, ...] = Field(
        (), description="Labels for selecting and grouping tasks, each as `kebab-case` or `key:value`."
    )
    skip: bool = Field(False, description="Leave the task out, unless `--include-skipped` is given.")
    initial_prompt: str | None = Field(None, pattern=r"\S", description="The first thing that the agent is told.")
    initial_prompt_file: str | None = Field(None, description="A file that holds the prompt.")
    dataset: Dataset | None = Field(None, description="Makes one task of each row.")


class Affix(Spec):
    """Puts text before or after the prompt."""

    type: Literal["prefix", "suffix"] = Field(description="`prefix` goes before the prompt, and `suffix` after it.")
    content: str = Field(description="The text.")
    separator: str = Field("\n\n", description="Goes between the text and the prompt.")

    def apply(self, prompt: str) -> str:
        if self.type == "prefix":
            return self.content + self.separator + prompt
        return prompt + self.separator + self.content


class Replace(Spec):
    """Replaces every occurrence in the prompt."""

    type: Literal["replace"] = Field(description="The kind of change.")
    pattern: str = Field(min_length=1, description="What to find.")
    replacement: str = Field(description="What to put there. With `regex`, `\\1` and `\\g<name>` are groups.")
    regex: bool = Field(False, description="`pattern` is a regular expression.")

    @model_validator(mode="after")
    def _compiles(self) -> Self:
        try:
            self.apply("")
        except (re.error, IndexError) as error:
            raise ValueError(f"not a valid regular expression and replacement: {error}") from None
        return self

    def apply(self, prompt: str) -> str:
        if self.regex:
            return re.sub(self.pattern, self.replacement, prompt)
        return prompt.replace(self.pattern, self.replacement)


class Template(Spec):
    """Fills in each `{name}` in the prompt."""

    type: Literal["template"] = Field(description="The kind of change.")
    variables: dict[str, str] = Field(description="Names and their text, applied in order.")

    def apply(self, prompt: str) -> str:
        for name, text in self.variables.items():
            prompt = prompt.replace("{" + name + "}", text)
        return prompt


Mutation = Affix | Replace | Template
_MutationByType = Annotated[Mutation, Field(discriminator="type")]


class Defaults(Spec):
    """Settings for every variant. A task's own settings override them."""

    agent: PartialBlock = Field(None, description="As in a task.")
    run_limits: PartialBlock = Field(None, description="As in a task.")
    sandbox: PartialBlock = Field(None, description="As in a task.")
    simulation: PartialBlock = Field(None, description="As in a task.")
    checker_context: PartialBlock = Field(None, description="As in a task.")
    reward: PartialBlock = Field(None, description="As in a task.")
    pre_run: tuple[Any, ...] | None = Field(None, description="Added to the task's commands.")
    post_run: tuple[Any, ...] | None = Field(None, description="Run after the task's commands.")
    driver: str | None = Field(None, description="Short for `sandbox.driver`.")
    template_sources: tuple[Any, ...] | None = Field(None, description="Applied after the task's.")
    repeats: Repeats | None = Field(None, description="How many times to run each task.")
    prompt_mutations: tuple[_MutationByType, ...] | None = Field(
        None, description="Changes to the prompt, in order: those in `defaults` first."
    )


class Choice(Defaults):
    """One value of a matrix's axis: what a variant can set."""

    description: str = Field("", description="Shown in reports.")
    initial_prompt: str | None = Field(
        None, pattern=r"\S", description="Replaces each task's prompt. `prompt_mutations` do not apply to it."
    )
    initial_prompt_file: str | None = Field(None, description="Like `initial_prompt`, but read from a file.")

    @model_validator(mode="after")
    def _one_prompt(self) -> Self:
        ways = (self.initial_prompt, self.initial_prompt_file, self.prompt_mutations)
        used = [way for way in ways if way]
        if len(used) > 1:
            keys = "`initial_prompt`, `initial_prompt_file` and `prompt_mutations`"
            raise ValueError(f"the prompt is set in more than one way; keep one of {keys}")
        return self


class ListedVariant(Choice):
    """One configuration to compare. Its settings override a task's."""

    variant_id: Id = Field(
        description="The variant's name, which is also used as a folder name. It must be unique, ignoring case."
    )


class ExperimentFile(Spec):
    """The variants to compare, and what they share."""

    experiment_id: str = Field(pattern=f"^{_KEBAB}$", description="The experiment's name, in `kebab-case`.")
    description: str = Field("", description="Shown in reports.")
    tasks: tuple[str, ...] = Field((), description="Files, globs or folders, used when the command line names none.")
    defaults: Defaults | None = Field(None, description="Settings for every variant.")
    variants: tuple[ListedVariant, ...] = Field(
        (), description="The configurations to compare. `matrix` adds more after them."
    )
    matrix: dict[str, Any] = Field(
        {}, description="Named axes. Each combination of their values is a variant, unless `exclude` lists it."
    )
    baseline: str | None = Field(
        None, description="The variant that the others are compared with. The default is the first."
    )
    gate: Gate | None = Field(None, description="What a run must show for CI to pass.")
    verdict_on: VerdictOn = Field("pass_rate", description="Whether the pass rate or the mean score gives the verdict.")
    margin: float = Field(
        DEFAULT_MARGIN,
        gt=0,
        lt=1,
        description=(
            "A variant counts as the same once it is shown to be this close to the baseline. 0.1 is 10 percentage "
            "points."
        ),
    )
    until_decided: bool = Field(False, description="Stop once the verdict is known. `repeats` is then an upper limit.")
    providers: dict[ProviderName, Provider] = Field({}, description="Further endpoints, for `model: NAME/MODEL`.")
    prices: dict[str, Rate] = Field({}, description="Your own prices for each model. They override the built-in table.")
    seed: int = Field(0, ge=0, le=MAX_SEED, description="Seeds sampling and the order of trials.")
