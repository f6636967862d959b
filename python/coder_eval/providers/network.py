"""The proxies and certificate authorities through which this machine reaches a provider."""

import ssl
from collections.abc import Mapping
from urllib.parse import urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import httpx2

from coder_eval.errors import Fault

_AUTHORITIES = {
    "SSL_CERT_FILE": "cafile",
    "SSL_CERT_DIR": "capath",
    "NODE_EXTRA_CA_CERTS": "cafile",
    "CODEX_CA_CERTIFICATE": "cafile",
}


def trust(env: Mapping[str, str]) -> ssl.SSLContext:
    """The system's authorities, and those that any of the harnesses would trust by itself."""
    context = httpx2.create_ssl_context(trust_env=False)
    for name, kind in _AUTHORITIES.items():
        if env.get(name):
            try:
                context.load_verify_locations(**{kind: env[name]})
            except OSError as error:
                raise Fault("agent_config_error", f"{name} names no readable certificates: {error}") from None
    return context


def proxy_for(url: str, env: Mapping[str, str]) -> str | None:
    # Sorted, so that the lower-case spelling wins.
    named = sorted((name, value) for name, value in env.items() if name.lower().endswith("_proxy") and value)
    proxies = {name.lower().removesuffix("_proxy"): value for name, value in named}
    parts = urlsplit(url)
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass_environment(parts.netloc.rpartition("@")[2], proxies):
        return None
    if "://" not in proxy:
        return f"http://{proxy}"
    if not proxy.lower().startswith(("http://", "https://")):
        raise Fault(
            "agent_config_error", "a provider can be reached only by an http:// or https:// proxy; check *_PROXY"
        )
    return proxy
