"""Any program that speaks the Agent Client Protocol."""

import re
from collections.abc import Mapping
from itertools import chain
from pathlib import PurePosixPath
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from coder_eval.errors import BadInput
from coder_eval.harnesses.adapters.acp.base import ROUTE_VARIABLES, AcpAgent, route_variables
from coder_eval.harnesses.adapters.command import refuse_long_prompt, shell_argv
from coder_eval.harnesses.base import Refusal
from coder_eval.harnesses.contract import Contract, Feature
from coder_eval.harnesses.launch import Launch, Turn
from coder_eval.providers.router import Router, Target
from coder_eval.providers.routes import KEY_VARIABLES, Route, first_set
from coder_eval.variables import REFERENCE, SET_BY_THE_SANDBOX, name_of, names_in, value_of

_MODEL = "CODER_EVAL_MODEL"
_SYSTEM_PROMPT = "CODER_EVAL_SYSTEM_PROMPT"


def _in_home(text: str) -> str:
    path = PurePosixPath(text.removeprefix("~/"))
    if path.is_absolute() or not path.parts or ".." in path.parts or "\0" in text:
        raise ValueError("this must be a path inside the agent's home, such as `.config/agent.toml`")
    return str(path)


HomePath = Annotated[str, AfterValidator(_in_home)]


class Acp(AcpAgent):
    """Any program that speaks the Agent Client Protocol on its stdin and stdout."""

    contract: ClassVar[Contract] = Contract(
        features=frozenset(
            {
                Feature.APPEND_SYSTEM_PROMPT,
                Feature.SKILLS,
                Feature.MCP_SERVERS,
                Feature.MAX_TURNS,
                Feature.BUDGETS,
                Feature.CONVERSATION,
            }
        ),
        needs_gateway=frozenset({Feature.BUDGETS}),
    )

    command: str = Field(pattern=r"\S", description="Starts the agent, under `sh -c` in the workspace.")
    files: dict[HomePath, str] = Field(
        {},
        description=(
            "Files to write in the agent's home folder, as text by path. These and `env` may use `${OPENAI_BASE_URL}`."
        ),
    )
    skills_dir: HomePath = Field(".agents/skills", description="Where in its home the agent looks for skills.")

    def target(self, router: Router) -> Target:
        """With no `model`, uses the vendor whose variables the settings name, or else the first that has a key."""
        if self.model:
            return super().target(router)
        named = self._names_used()
        vendors = [vendor for vendor, names in ROUTE_VARIABLES.items() if named.intersection(names)]
        vendors += [vendor for vendor in ROUTE_VARIABLES if first_set(router.env, *KEY_VARIABLES[vendor])]
        return Target(env=router.env, provider=next(iter(vendors), None), model=None)

    def route(self, router: Router) -> Route | None:
        route = super().route(router)
        given: tuple[str, ...] = ROUTE_VARIABLES[route.protocol] if route else ()
        for name in self._names_in_settings():
            if name in chain(*ROUTE_VARIABLES.values()) and name not in given:
                problem = f"the `acp` agent's settings use `${name}`, which it would not get"
                raise BadInput(f"{problem}; choose a model of that API, and set its key in the shell or .env")
        return route

    def own_credentials(self, env: Mapping[str, str]) -> dict[str, str]:
        return super().own_credentials(env) if self.model else {}

    def setting_variables(self) -> tuple[str, ...]:
        return tuple(name for name in names_in(self.command) if name not in SET_BY_THE_SANDBOX)

    def refusals(self) -> list[Refusal]:
        refusals = super().refusals()
        used = self._names_used()
        if self.system_prompt and _SYSTEM_PROMPT not in used:
            problem = f"ACP has no system prompt, so an `acp` agent gets yours only as `${_SYSTEM_PROMPT}`"
            refusals.append(("system_prompt", f"{problem}; use that variable in `command`, `env` or `files`"))
        if _SYSTEM_PROMPT in names_in("\n".join([self.command, *self.env.values()])):
            refusals += refuse_long_prompt(self)
        models = {_MODEL, *(model for _, _, model in ROUTE_VARIABLES.values())}
        if not self.model:
            for name in sorted(models.intersection(self._names_in_settings())):
                refusals.append(("model", f"harness `acp` has no value for `${name}`; set `agent.model`"))
        return refusals + self._refuse_clashing_files()

    def _refuse_clashing_files(self) -> list[Refusal]:
        refusals = []
        skills = PurePosixPath(self.skills_dir)
        paths = [PurePosixPath(path) for path in self.files]
        for path in paths:
            if self.plugins and (path.is_relative_to(skills) or skills.is_relative_to(path)):
                refusals.append(("files", f"`{path}` is where the plugins' skills go; move it, or set `skills_dir`"))
            if set(path.parents).intersection(paths):
                refusals.append(("files", f"`{path}` lies inside another of the files; rename one"))
        return refusals

    def launch(self, turn: Turn) -> Launch:
        env = route_variables(turn)
        settings = {_MODEL: turn.model or "", _SYSTEM_PROMPT: self.system_prompt or ""}
        values = env | settings | {"HOME": str(turn.home), "PWD": str(turn.workspace)}
        for name in names_in(self.command):
            if name in settings:
                env[name] = settings[name]
        for name, text in self.env.items():
            env[name] = _fill_in(text, values)
        process = Launch(
            argv=shell_argv(self.command),
            script=self.command,
            env=env,
            files={path: _fill_in(text, values) for path, text in self.files.items()},
            links={self.skills_dir: turn.skills} if turn.skills else {},
        )
        return self.talk_to(process, turn, {**turn.mcp_servers, **turn.remote_servers})

    def _names_in_settings(self) -> list[str]:
        text = "\n".join([*self.env.values(), *self.files.values()])
        return [name_of(reference) for reference in REFERENCE.finditer(text)]

    def _names_used(self) -> set[str]:
        return {*names_in(self.command), *self._names_in_settings()}


def _fill_in(text: str, values: Mapping[str, str]) -> str:
    """Any other `$` stays as it is written, since the agent may have a syntax of its own."""

    def replace(reference: re.Match[str]) -> str:
        if name_of(reference) in values:
            return value_of(reference, values)
        return reference[0]

    return REFERENCE.sub(replace, text)
