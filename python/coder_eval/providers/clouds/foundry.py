"""Microsoft Foundry."""

from collections.abc import Callable, Mapping
from functools import cached_property

from attrs import evolve

from coder_eval.errors import BadInput
from coder_eval.providers.clouds.signing import CloudSigner, checked_name
from coder_eval.providers.routes import Route, address_in, first_set, is_on, value_in

_TOKEN_VARIABLE = "ANTHROPIC_FOUNDRY_AUTH_TOKEN"
KEY_VARIABLES = (_TOKEN_VARIABLE, "ANTHROPIC_FOUNDRY_API_KEY")
_SCOPE = "https://cognitiveservices.azure.com/.default"


class AzureSigner(CloudSigner):
    cloud = "Foundry"
    extra = "foundry"
    way_out = "run `az login`, or set ANTHROPIC_FOUNDRY_API_KEY"
    variables = ("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET")

    @property
    def _has_client_secret(self) -> bool:
        return len(self._settings) == len(self.variables)

    @cached_property
    def _fetch_token(self) -> Callable[[], str]:
        import logging

        from azure.identity import ClientSecretCredential, DefaultAzureCredential, get_bearer_token_provider

        # The library would print each failure that it also raises.
        logging.getLogger("azure.identity").addHandler(logging.NullHandler())
        if self._has_client_secret:
            tenant, client, secret = (self._settings[name] for name in self.variables)
            return get_bearer_token_provider(ClientSecretCredential(tenant, client, secret), _SCOPE)
        return get_bearer_token_provider(DefaultAzureCredential(), _SCOPE)

    def _sign(self, url: str, body: bytes) -> dict[str, str]:
        token = self._fetch_token()
        self._used.add(token)
        return {"authorization": f"Bearer {token}"}

    def _source(self) -> str:
        return "AZURE_CLIENT_SECRET" if self._has_client_secret else "Azure's default credential"


def address(env: Mapping[str, str]) -> str:
    custom = address_in(env, "ANTHROPIC_FOUNDRY_BASE_URL")
    if custom:
        return custom
    resource = value_in(env, "ANTHROPIC_FOUNDRY_RESOURCE")
    if not resource:
        way_out = "set it or ANTHROPIC_FOUNDRY_BASE_URL in the shell or in .env"
        raise BadInput(f"the foundry backend needs ANTHROPIC_FOUNDRY_RESOURCE; {way_out}")
    checked_name(resource, "the name of a Foundry resource")
    return f"https://{resource}.services.ai.azure.com/anthropic"


def route(env: Mapping[str, str]) -> Route:
    unsigned = Route(protocol="foundry", base_url=address(env))
    key_variable = first_set(env, *KEY_VARIABLES)
    if key_variable:
        key = value_in(env, key_variable)
        return evolve(unsigned, key=key, key_variable=key_variable, bearer=key_variable == _TOKEN_VARIABLE)
    if is_on(env, "CLAUDE_CODE_SKIP_FOUNDRY_AUTH"):
        return unsigned
    return evolve(unsigned, signer=AzureSigner.shared(env))
