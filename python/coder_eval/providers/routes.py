"""A route: where a provider's API is, and the credential that it takes."""

import re
from collections.abc import Mapping
from typing import Literal, Protocol

from attrs import field, frozen

from coder_eval.errors import BadInput
from coder_eval.spec.providers import Api, is_http_address

ApiProtocol = Literal["anthropic", "openai", "google", "bedrock", "vertex", "foundry"]

KEY_VARIABLES: Mapping[str, tuple[str, ...]] = {
    "anthropic": ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"),
    "openai": ("CODEX_API_KEY", "OPENAI_API_KEY"),
    "google": ("GEMINI_API_KEY",),
}
"""Each vendor's variables, in the order in which its own CLI reads them. The last one is the usual one."""

KEY_HEADERS = ("x-api-key", "x-goog-api-key", "api-key", "authorization")

NO_KEY = "no-key-is-needed"
"""A placeholder for a provider that takes no key, since harnesses need one. The gateway and judges never send it."""


@frozen
class _Vendor:
    protocol: ApiProtocol
    address_variables: tuple[str, ...]
    default_address: str


_VENDORS = {
    "anthropic": _Vendor("anthropic", ("ANTHROPIC_BASE_URL",), "https://api.anthropic.com"),
    "openai": _Vendor("openai", ("CODEX_BASE_URL", "OPENAI_BASE_URL"), "https://api.openai.com/v1"),
    "google": _Vendor("google", ("GOOGLE_GEMINI_BASE_URL",), "https://generativelanguage.googleapis.com"),
}

_SECRET_NAME = re.compile(r"((^|_)(KEY|PAT)|APIKEY|TOKEN|TOKEN_BEDROCK|SECRET|PASSWORD|PASSWD)$", re.IGNORECASE)
SHORTEST_SECRET = 8
"""A shorter value is no credential, and scrubbing it would mangle ordinary text."""


class Signer(Protocol):
    """A cloud's credentials, which expire and are renewed. Its methods block."""

    @property
    def secrets(self) -> list[str]:
        """The values that it has used so far."""

    @property
    def has_credentials(self) -> bool: ...

    def check(self) -> str:
        """Says where the credentials come from. Raises `BadInput` if there are none."""

    def sign(self, url: str, body: bytes) -> dict[str, str]:
        """The headers that authorize this POST. Raises `Fault` if the credentials cannot be renewed."""


@frozen(kw_only=True)
class Route:
    protocol: ApiProtocol
    base_url: str
    """As the provider's own SDK takes it: with `/v1` for OpenAI, without it for Anthropic. No trailing slash."""
    key: str = field(default=NO_KEY, repr=False)
    bearer: bool = False
    """The key goes in `Authorization`, as a proxy wants it, and not in the API's own header."""
    key_variable: str | None = None
    signer: Signer | None = field(default=None, repr=False)
    """Signs each request, for a cloud that takes no fixed key."""
    region: str | None = None
    project: str | None = None
    api: Api | None = None
    """For a named provider, the API that the caller is to speak."""

    @property
    def secrets(self) -> list[str]:
        if self.signer:
            return self.signer.secrets
        return [self.key]

    def check(self) -> str:
        """Says which credential is used, without its value. It blocks, and raises `BadInput` if there is none."""
        if self.signer:
            return self.signer.check()
        return self.key_variable or "no key"

    async def authorization(self, url: str, body: bytes) -> dict[str, str]:
        """The headers that authorize a POST of this body."""
        if self.signer:
            from anyio import to_thread  # Compiling has no use for it.

            return await to_thread.run_sync(self.signer.sign, url, body, abandon_on_cancel=True)
        if self.key == NO_KEY:
            return {}
        if self.bearer or self.protocol in ("openai", "bedrock"):
            return {"authorization": f"Bearer {self.key}"}
        if self.protocol in ("google", "vertex"):
            return {"x-goog-api-key": self.key}
        return {"x-api-key": self.key}


def vendor_route(provider: str | None, env: Mapping[str, str]) -> Route | None:
    """The route to the API of a model's maker. None for any other provider, and when `env` has no key."""
    if provider not in _VENDORS:
        return None
    key_variable = first_set(env, *KEY_VARIABLES[provider])
    if not key_variable:
        return None
    return Route(
        protocol=_VENDORS[provider].protocol,
        base_url=vendor_address(provider, env),
        key=env[key_variable].strip(),
        key_variable=key_variable,
        bearer=key_variable == "ANTHROPIC_AUTH_TOKEN",
    )


def vendor_address(provider: str | None, env: Mapping[str, str]) -> str:
    """Empty for a provider that is not a vendor."""
    if provider not in _VENDORS:
        return ""
    return custom_address(provider, env) or _VENDORS[provider].default_address


def custom_address(provider: str | None, env: Mapping[str, str]) -> str | None:
    """The address that the user gave for a provider. A harness that uses its own login is sent there too."""
    if provider not in _VENDORS:
        return None
    return address_in(env, *_VENDORS[provider].address_variables) or None


def secrets_in(env: Mapping[str, str]) -> tuple[str, ...]:
    """The values of the variables whose names mark them as credentials, longest first."""
    secrets = set()
    for name, value in env.items():
        secret = value.strip()
        if _SECRET_NAME.search(name) and len(secret) >= SHORTEST_SECRET:
            secrets.add(secret)
    return tuple(sorted(secrets, key=lambda secret: (-len(secret), secret)))


def first_set(env: Mapping[str, str], *names: str) -> str | None:
    for name in names:
        if env.get(name, "").strip():
            return name
    return None


def value_in(env: Mapping[str, str], *names: str) -> str:
    """The value of the first of these variables that is set. Empty if none is."""
    name = first_set(env, *names)
    return env[name].strip() if name else ""


def is_on(env: Mapping[str, str], name: str) -> bool:
    return value_in(env, name).lower() in ("1", "true", "yes", "on")


def address_in(env: Mapping[str, str], *names: str) -> str:
    """The address in the first of these variables that is set. Empty if none is."""
    url = value_in(env, *names).rstrip("/")
    if first_set(env, *names) and not is_http_address(url):
        raise BadInput(f"{first_set(env, *names)} is not an address; write it as https://host or http://host:port")
    return url
