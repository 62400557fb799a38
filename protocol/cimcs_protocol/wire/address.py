"""Server addresses and their parser."""

import ipaddress
from typing import NamedTuple
from urllib.parse import urlsplit

from cimcs_protocol.errors import InputError
from cimcs_protocol.wire.defaults import DEFAULT_ADDRESS


class Address(NamedTuple):
    """A TCP endpoint. `str` gives its ZeroMQ form."""

    host: str
    port: int  # 0, when binding: any free port

    def __str__(self) -> str:
        return (
            f"tcp://[{self.host}]:{self.port}" if self.is_ipv6 else f"tcp://{self.host}:{self.port}"
        )

    @property
    def is_ipv6(self) -> bool:
        return ":" in self.host

    @property
    def is_loopback(self) -> bool:
        """True only for a literal loopback address, since a host name may resolve to any."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return False


def parse_address(text: str) -> Address:
    """Parse `tcp://HOST:PORT` or `HOST:PORT`. As in ZeroMQ, `*` is all interfaces or any port."""
    format_error = InputError(f"an address looks like {DEFAULT_ADDRESS}, not {text!r}")
    url = text.strip() if "://" in text else f"tcp://{text.strip()}"
    try:
        parts = urlsplit(url.replace(":*", ":0"))
        host = parts.hostname
        port = parts.port
    except ValueError:
        raise format_error from None
    has_extra_parts = parts.path.strip("/") or parts.query or parts.fragment or parts.username
    if parts.scheme != "tcp" or not host or port is None or has_extra_parts or ";" in host:
        raise format_error
    return Address({"localhost": "127.0.0.1", "*": "0.0.0.0"}.get(host, host), port)
