"""Which other sites' pages may call the server (the Fetch standard's CORS protocol)."""

import re
from collections.abc import Collection
from email.message import Message

from .errors import ServingError

_ADDRESS = re.compile(r"([a-z][a-z0-9+.-]*)://([a-z0-9._-]+|\[[0-9a-f:.]+\])(:[0-9]+)?([/?#].*)?")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def origin_of(address: str) -> str:
    """A page's address as a browser spells its origin."""
    if address == "*":
        return address
    if not (found := _ADDRESS.fullmatch(address.lower())):
        raise ServingError(
            f"--allow-origin takes a site's address in ASCII, such as https://example.org, or * "
            f"for every site, not {address!r}"
        )
    scheme, host, port, _ = found.groups("")
    return f"{scheme}://{host}{'' if port == _DEFAULT_PORTS.get(scheme) else port}"


def cross_origin_headers(request: Message, allowed: Collection[str]) -> dict[str, str]:
    """The same headers answer a preflight and the request that follows it."""
    origin = "*" if "*" in allowed else request.get("Origin")
    if origin not in allowed:
        return {}
    return {
        "Access-Control-Allow-Origin": str(origin),
        "Access-Control-Allow-Methods": "GET, POST",
        "Access-Control-Allow-Headers": "*",
        "Access-Control-Expose-Headers": "Retry-After",
        "Access-Control-Max-Age": "600",
        "Vary": "Origin",
    }
