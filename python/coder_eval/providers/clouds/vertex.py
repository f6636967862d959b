"""Google's Vertex AI, which serves both Claude and Gemini."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any
from urllib.parse import quote

from attrs import evolve

from coder_eval.errors import BadInput
from coder_eval.providers.clouds.signing import CloudSigner, checked_name
from coder_eval.providers.routes import Route, address_in, first_set, is_on, value_in

GEMINI_SWITCH = "GOOGLE_GENAI_USE_VERTEXAI"
GEMINI_KEY_VARIABLE = "GOOGLE_API_KEY"
GEMINI_VERSION_PATH = "/v1beta1"

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_PROJECT_VARIABLES = ("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT_ID", "GCLOUD_PROJECT")


class GoogleSigner(CloudSigner):
    cloud = "Vertex"
    extra = "vertex"
    way_out = "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"
    variables = ("GOOGLE_APPLICATION_CREDENTIALS",)

    @cached_property
    def _credentials(self) -> Any:
        import google.auth

        file = self._settings.get("GOOGLE_APPLICATION_CREDENTIALS")
        if file:
            credentials, _ = google.auth.load_credentials_from_file(file, scopes=_SCOPES)  # type: ignore[no-untyped-call]
        else:
            credentials, _ = google.auth.default(scopes=_SCOPES)
        return credentials

    def _sign(self, url: str, body: bytes) -> dict[str, str]:
        from google.auth.transport.requests import Request

        if not self._credentials.valid:
            self._credentials.refresh(Request())
        self._used.add(self._credentials.token)
        headers: dict[str, str] = {}
        self._credentials.apply(headers)
        return headers

    def _source(self) -> str:
        return first_set(self._settings, *self.variables) or "Google's application default credentials"


def address(env: Mapping[str, str]) -> str:
    """The address of Claude on Vertex, from Claude Code's variables."""
    return address_in(env, "ANTHROPIC_VERTEX_BASE_URL") or f"{_host(_claude_region(env))}/v1"


def route(env: Mapping[str, str]) -> Route:
    project = value_in(env, "ANTHROPIC_VERTEX_PROJECT_ID", *_PROJECT_VARIABLES)
    if not project:
        raise BadInput("the vertex backend needs ANTHROPIC_VERTEX_PROJECT_ID; set that in the shell or in .env")
    unsigned = Route(protocol="vertex", base_url=address(env), bearer=True, region=_claude_region(env), project=project)
    if not is_on(env, "CLAUDE_CODE_SKIP_VERTEX_AUTH"):
        return evolve(unsigned, signer=GoogleSigner.shared(env))
    # A proxy holds the Google credentials, and may want a token of its own.
    key_variable = first_set(env, "ANTHROPIC_AUTH_TOKEN")
    if not key_variable:
        return unsigned
    return evolve(unsigned, key=value_in(env, key_variable), key_variable=key_variable)


def gemini_address(env: Mapping[str, str]) -> str:
    """The address of Gemini on Vertex, from Gemini CLI's variables."""
    host = address_in(env, "GOOGLE_VERTEX_BASE_URL") or _host(_gemini_region(env))
    return host + GEMINI_VERSION_PATH


def gemini_route(env: Mapping[str, str]) -> Route:
    unsigned = Route(protocol="vertex", base_url=gemini_address(env))
    if first_set(env, GEMINI_KEY_VARIABLE):
        # Such a key belongs to a project, and is served from the global endpoint.
        return evolve(unsigned, key=value_in(env, GEMINI_KEY_VARIABLE), key_variable=GEMINI_KEY_VARIABLE)
    project = value_in(env, *_PROJECT_VARIABLES)
    if not project:
        way_out = f"set it or {GEMINI_KEY_VARIABLE} in the shell or in .env"
        raise BadInput(f"Gemini on Vertex needs GOOGLE_CLOUD_PROJECT; {way_out}")
    return evolve(unsigned, signer=GoogleSigner.shared(env), region=_gemini_region(env), project=project)


def model_url(route: Route, path: str) -> str:
    """`path` starts with `/publishers`. A route with an API key has no project."""
    if not route.project:
        return route.base_url + path
    return f"{route.base_url}/projects/{quote(route.project, safe=':')}/locations/{route.region}{path}"


def _claude_region(env: Mapping[str, str]) -> str:
    return value_in(env, "CLOUD_ML_REGION") or "us-east5"


def _gemini_region(env: Mapping[str, str]) -> str:
    if first_set(env, GEMINI_KEY_VARIABLE):
        return "global"
    return value_in(env, "GOOGLE_CLOUD_LOCATION") or "global"


def _host(region: str) -> str:
    checked_name(region, "a region of Vertex")
    if region == "global":
        return "https://aiplatform.googleapis.com"
    if region in ("us", "eu"):
        return f"https://aiplatform.{region}.rep.googleapis.com"
    return f"https://{region}-aiplatform.googleapis.com"
