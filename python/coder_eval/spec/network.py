"""`sandbox.network`: the hosts that a confined command may reach."""

import re
from fnmatch import fnmatchcase
from ipaddress import ip_address, ip_network
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, ValidatorFunctionWrapHandler, WrapValidator

from coder_eval.spec.base import Spec

HIGHEST_PORT = 65_535

_HOST_AND_PORT = re.compile(
    r"""
    (?:
        (?P<name> \* | (?:[\w*-]+\.)* [\w-]+ ) \.?  # The last label has no wildcard, as `10.0.0.*` would match names.
        | \[ (?P<ipv6> [0-9a-f:.]+ ) \]
    )
    (?: : (?P<port> \d{1,5} ) )?
    """,
    re.VERBOSE | re.ASCII,
)
_RANGE = re.compile(r"(?:[\d.]+|[\da-fA-F.]*:[\da-fA-F:.]*)/\d+", re.ASCII)


class HostPattern(NamedTuple):
    host: str
    port: int | None
    """None stands for every port."""

    @classmethod
    def parse(cls, text: str) -> Self:
        if _RANGE.fullmatch(text):
            return cls(str(ip_network(text)), None)
        found = _HOST_AND_PORT.fullmatch(text.lower())
        port = int(found["port"]) if found and found["port"] else None
        if not found or (port is not None and not 0 < port <= HIGHEST_PORT):
            way_out = "write it as `pypi.org`, `*.npmjs.org`, `mirror:8443` or `10.0.0.0/8`, with no scheme or path"
            raise ValueError(f"`{text}` is not a host; {way_out}")
        return cls(found["name"] or found["ipv6"], port)

    def matches(self, host: str, port: int) -> bool:
        if self.port not in (None, port):
            return False
        if "/" in self.host or ":" in self.host:
            return _is_in_range(host, self.host)
        return fnmatchcase(host.lower().removesuffix("."), self.host)


def _is_in_range(host: str, addresses: str) -> bool:
    """A name is in no range. A wide range, such as `0.0.0.0/0`, leaves out the addresses of this machine's loopback."""
    try:
        address = ip_address(host)
        network = ip_network(addresses)
    except ValueError:
        return False
    plain = getattr(address, "ipv4_mapped", None) or address
    is_this_machine = plain.is_loopback or plain.is_unspecified
    if is_this_machine and not network.is_loopback:
        return False
    return address in network


def _is_host(text: str) -> str:
    HostPattern.parse(text)
    return text


class AllowList(Spec):
    """The hosts that may be reached, besides the model."""

    allow: tuple[Annotated[str, AfterValidator(_is_host)], ...] = Field(
        description="Hosts, with or without a port, and CIDR ranges. `*` stands for any text, as in `*.npmjs.org`."
    )


def _word_or_list(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    """Reports a mistake in one of the two forms alone, and not once for each."""
    if isinstance(value, dict):
        return AllowList.model_validate(value)
    if value not in ("host", "model") and not isinstance(value, AllowList):
        raise ValueError("this is not a kind of network; write `host`, `model` or `{allow: [pypi.org]}`")
    return handler(value)


Network = Annotated[Literal["host", "model"] | AllowList, WrapValidator(_word_or_list)]


def hosts_of(network: Network) -> tuple[str, ...] | None:
    """The hosts that a command may reach besides its model, or None if it has the host's network."""
    if isinstance(network, AllowList):
        return network.allow
    return () if network == "model" else None
