"""The proxies and certificate authorities through which this machine reaches other hosts."""

import re
import ssl
from collections.abc import Mapping
from urllib.parse import SplitResult, urlsplit

from coder_eval.errors import Fault

_AUTHORITIES = {
    "SSL_CERT_FILE": "cafile",
    "SSL_CERT_DIR": "capath",
    "NODE_EXTRA_CA_CERTS": "cafile",
    "CODEX_CA_CERTIFICATE": "cafile",
}


def tls_context(env: Mapping[str, str]) -> ssl.SSLContext:
    """Trusts the system's authorities, and those that any of the harnesses would trust by itself."""
    import httpx2

    context = httpx2.create_ssl_context(trust_env=False)
    for name, argument in _AUTHORITIES.items():
        if not env.get(name):
            continue
        try:
            context.load_verify_locations(**{argument: env[name]})
        except OSError as error:
            raise Fault("agent_config_error", f"{name} names no readable certificates: {error}") from None
    return context


def proxy_for(url: str, env: Mapping[str, str]) -> str | None:
    parts = urlsplit(url)
    proxy = _setting(env, parts.scheme) or _setting(env, "all")
    if not proxy or _is_exempt(parts, _setting(env, "no")):
        return None
    if "://" not in proxy:
        return f"http://{proxy}"
    if not proxy.lower().startswith(("http://", "https://")):
        message = "a provider can be reached only by an http:// or https:// proxy; check *_PROXY"
        raise Fault("agent_config_error", message)
    return proxy


def _setting(env: Mapping[str, str], kind: str) -> str:
    """The value of `<kind>_proxy`, in any case. The lower-case spelling wins, since it sorts last."""
    for name in sorted(env, reverse=True):
        if name.lower() == f"{kind}_proxy" and env[name]:
            return env[name]
    return ""


def _is_exempt(url: SplitResult, no_proxy: str) -> bool:
    """An entry of `NO_PROXY` names a host or a domain, with or without a port. `*` names every host."""
    host_and_port = url.netloc.rpartition("@")[2].lower()
    host = re.sub(r":\d*$", "", host_and_port)
    # An IPv6 address is in brackets in a URL, and usually bare in the list.
    names = (host, host.strip("[]"), host_and_port)
    for entry in no_proxy.lower().split(","):
        if entry.strip() == "*":
            return True
        domain = entry.strip().lstrip("*.")
        for name in names:
            if domain and f".{name}".endswith(f".{domain}"):
                return True
    return False
