"""What a trial needs in order to talk to models. All of it but the secrets is shared by the whole run."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import Factory, frozen

from coder_eval.providers.router import Router
from coder_eval.providers.spending import Spending
from coder_eval.spec.judging import Backend
from coder_eval.spec.providers import Provider

if TYPE_CHECKING:
    from coder_eval.providers.gateway import Gateway
    from coder_eval.providers.models import Models
    from coder_eval.providers.prices import Prices


@frozen(kw_only=True)
class Providers:
    env: Mapping[str, str]
    """The variables of the shell and of `.env`. The shell's take precedence."""
    backend: Backend
    declared: Mapping[str, Provider] = Factory(dict)
    """The experiment's `providers`."""
    secrets: list[str]
    """Values that must appear in nothing that the trial stores. The tokens of its logins are added as they change."""
    scratch: Path
    """A private folder that lasts for the run."""
    prices: "Prices"
    spending: Spending
    gateway: "Gateway | None"
    models: "Models"
    """The client of judges and the simulator."""

    @property
    def router(self) -> Router:
        return Router(self.env, self.backend, self.declared)
