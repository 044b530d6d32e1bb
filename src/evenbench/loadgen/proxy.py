"""The proxy that the environment names for a server, and tunnels through it."""

from __future__ import annotations

import asyncio
import base64
import ipaddress
import socket
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from msgspec import Struct

MAX_HEAD_BYTES = 2**16


class Proxy(Struct, frozen=True):
    host: str
    port: int
    #: The variable that names it.
    variable: str
    #: A secret: the value of `Proxy-Authorization`.
    authorization: str = ""

    @property
    def headers(self) -> dict[str, str]:
        return {"Proxy-Authorization": self.authorization} if self.authorization else {}

    def __str__(self) -> str:
        return f"the proxy {host_and_port(self.host, self.port)} of {self.variable}"


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def proxy_for(tls: bool, host: str, port: int) -> Proxy | None:
    """Return the proxy of a server, if it has one. Raises ValueError for one that can't be used."""
    from urllib.request import getproxies_environment  # Slow to import, and workers don't need it.

    proxies = getproxies_environment()
    scheme = next((name for name in ("https" if tls else "http", "all") if name in proxies), None)
    if scheme is None or _is_exempt(host, port, proxies.get("no", "")):
        return None
    variable = f"{scheme.upper()}_PROXY"
    url = proxies[scheme].strip()
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme == "http" and parts.hostname:
            user = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
            authorization = f"Basic {base64.b64encode(user.encode()).decode()}" if parts.username else ""
            return Proxy(parts.hostname.encode("idna").decode(), parts.port or 80, variable, authorization)
    # Its value is not repeated, as it may hold a password.
    raise ValueError(f"{variable} is not of the form http://HOST:PORT. Set it so, or add {host} to NO_PROXY")


async def tunnel(proxy: Proxy, proxy_address: str, host: str, port: int) -> socket.socket:
    """Return a socket that the proxy has connected to a server. Raises OSError."""
    loop = asyncio.get_running_loop()
    server = host_and_port(host, port)
    headers = "".join(f"{name}: {value}\r\n" for name, value in proxy.headers.items())
    sock = socket.socket(socket.AF_INET6 if ":" in proxy_address else socket.AF_INET)
    try:
        sock.setblocking(False)
        await loop.sock_connect(sock, (proxy_address, proxy.port))
        await loop.sock_sendall(sock, f"CONNECT {server} HTTP/1.1\r\nHost: {server}\r\n{headers}\r\n".encode())
        head = b""
        while b"\r\n\r\n" not in head:
            data = await loop.sock_recv(sock, MAX_HEAD_BYTES)
            head += data
            if not data or len(head) > MAX_HEAD_BYTES:
                raise ConnectionError(f"{proxy} gave no answer in HTTP")
        status = head.partition(b"\r\n")[0].decode("latin-1").partition(" ")[2]
        if not status.startswith("2"):
            raise ConnectionError(f"{proxy} refused a tunnel: {status[:80]}")
    except BaseException:
        sock.close()
        raise
    return sock


def _is_exempt(host: str, port: int, no_proxy: str) -> bool:
    """Match as curl does: `*`, a domain with all below it, or a network. An entry may also name a port."""
    for entry in no_proxy.lower().replace(",", " ").split():
        name = entry.removesuffix(f":{port}").strip("[]").lstrip("*.")
        if entry == "*" or f".{host}".endswith(f".{name}"):
            return True
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(name, strict=False):
                return True
    return False
