"""Untimed requests, one at a time: finding a server's dialect, and collecting its answers."""

from __future__ import annotations

import http.client
import json
import select
import ssl
import time
import zlib
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPException

from msgspec.structs import replace

from evenbench.errors import suggest
from evenbench.loadgen.reply import GZIP_OR_ZLIB, MAX_EVENT_BYTES, Reply
from evenbench.loadgen.scores import reply_to
from evenbench.loadgen.target import SCORING, CompletionRequest, Dialect, Lengths, Target
from evenbench.util.units import format_seconds

CONNECT_S = 10.0
#: A server that closes a connection after its reply does so within this.
CLOSING_S = 0.02
#: Past this many chunks for each token asked for, and a thousand, a reply counts as endless.
ENDLESS = 4
REFUSED = (400, 422)
REFUSED_BY_A_PROXY = (407, 502)


class ServerError(Exception):
    """No load can succeed. The message completes a sentence that starts with the server's name."""


@dataclass(frozen=True)
class Negotiation:
    #: With the dialect that the server takes.
    target: Target
    gives_usage: bool
    #: Why its first reply failed, if that may pass.
    first_failure: str | None


def negotiate(target: Target, request: CompletionRequest, lengths: Lengths | None, key_name: str) -> Negotiation:
    """Find the fullest wording that the server takes, and make sure that it serves this model."""
    refusal = None
    for candidate in _wordings(target, lengths):
        reply = reply_to(request)
        stays_open = _exchange(candidate, request, reply)
        if reply.status == 401 and target.api_key and target.address.is_like_azure and target.key_header != "api-key":
            return negotiate(replace(target, key_header="api-key"), request, lengths, key_name)
        if reply.status not in REFUSED:
            break
        if not candidate.dialect.max_completion_tokens and candidate.documents_key == "documents":
            refusal = reply
    else:
        reply = refusal or reply
    _check(candidate, reply, key_name)
    has_usage = bool(reply.usage and reply.usage.completion_tokens is not None)
    return Negotiation(replace(candidate, reuses_connections=stays_open), has_usage, reply.message or None)


def _wordings(target: Target, lengths: Lengths | None) -> list[Target]:
    if target.endpoint in SCORING:
        return [target, replace(target, documents_key="texts")] if target.endpoint == "rerank" else [target]
    ways: list[Lengths] = [lengths] if lengths else ["ignore_eos", "generation_config", "free"]
    stream_options = (True, False) if target.stream else (True,)
    dialects = [Dialect(way, options) for options in stream_options for way in ways]
    return [replace(target, dialect=dialect) for dialect in (*dialects, Dialect(ways[-1], max_completion_tokens=True))]


def ask(target: Target, request: CompletionRequest, reply: Reply | None = None) -> Reply:
    """Send one request. A `reply` of your own is filled in."""
    reply = reply or reply_to(request)
    _exchange(replace(target, reuses_connections=False), request, reply)
    return reply


def get(target: Target, path: str, timeout_s: float = CONNECT_S) -> tuple[int, bytes]:
    """Return the status and the body of a GET request. The status is 0 if nothing answers."""
    with suppress(OSError, HTTPException, zlib.error), closing(_connection(target, timeout_s)) as connection:
        connection.request("GET", target.request_path(path), headers=target.headers)
        response = connection.getresponse()
        body = response.read(MAX_EVENT_BYTES)
        if response.getheader("Content-Encoding") in ("gzip", "deflate"):
            body = zlib.decompressobj(GZIP_OR_ZLIB).decompress(body, MAX_EVENT_BYTES)
        return response.status, body
    return 0, b""


def stall_message(target: Target) -> str:
    return f"no output came for {format_seconds(target.stall_s)}"


def endless_message(request: CompletionRequest) -> str:
    return f"the reply went on far past the {request.max_tokens:,} tokens that were asked for"


def _connection(target: Target, timeout_s: float) -> http.client.HTTPConnection:
    kind = http.client.HTTPSConnection if target.address.tls else http.client.HTTPConnection
    connection = kind(*target.peer, timeout=timeout_s)
    if target.proxy and target.address.tls:
        connection.set_tunnel(target.address.host, target.address.port, target.proxy.headers)
    return connection


def _exchange(target: Target, request: CompletionRequest, reply: Reply) -> bool:
    """Send a request, fill in its reply, and return whether the connection could be used again."""
    stays_open = True
    with closing(_connection(target, min(CONNECT_S, target.stall_s))) as connection:
        try:
            connection.connect()
        except ssl.SSLError as error:
            reply.fail("unreachable", f"TLS failed ({error}). Check https against http, or set SSL_CERT_FILE")
        except OSError as error:
            reply.fail("unreachable", f"{error.strerror or error}. Check the URL, and that the server is running")
        else:
            sock = connection.sock
            sock.settimeout(target.stall_s)
            try:
                path = target.request_path(target.path)
                connection.request("POST", path, json.dumps(target.body(request)), target.headers)
                with connection.getresponse() as response:
                    _read(response, reply, target, request)
                if target.reuses_connections and connection.sock and not reply.failure:
                    stays_open = not select.select([sock], [], [], CLOSING_S)[0] or bool(sock.recv(64))
            except TimeoutError:
                reply.fail("stall", stall_message(target))
            except (OSError, HTTPException) as error:
                stays_open = not reply.done
                if not reply.done:
                    reply.fail("cut" if reply.chunks else "connection", f"the connection broke ({error!r})")
    return stays_open


def _read(response: http.client.HTTPResponse, reply: Reply, target: Target, request: CompletionRequest) -> None:
    reply.status = response.status
    reply.set_encoding(response.getheader("Content-Encoding", ""))
    started = time.monotonic()
    if location := response.getheader("Location"):
        reply.fail("http_4xx", f"HTTP {reply.status}, a redirection to {location}")
    while not reply.failure and not reply.done:
        data = response.read1(1 << 16)
        if not data:
            break
        now = time.monotonic()
        reply.feed(data, now)
        if now - max(reply.times[-1:], default=started) > target.stall_s:
            reply.fail("stall", stall_message(target))
        elif reply.chunks > ENDLESS * request.max_tokens + 1000:
            reply.fail("endless", endless_message(request))
    reply.close(time.monotonic(), is_complete=not response.length)


def _check(target: Target, reply: Reply, key_name: str) -> None:
    """Raise ServerError if the first reply shows that no load can succeed."""
    if target.proxy and (reply.failure == "unreachable" or reply.status in REFUSED_BY_A_PROXY):
        cause = reply.message.partition(". Check the URL")[0]
        advice = f"Check both, or add {target.address.host} to NO_PROXY"
        raise ServerError(f"can't be reached at {target.address} through {target.proxy}: {cause}. {advice}")
    if reply.failure == "unreachable":
        raise ServerError(f"can't be reached at {target.address}: {reply.message}")
    if reply.status in (401, 403):
        advice = f"Check the key in {key_name}" if target.api_key else f"Put its key in {key_name}"
        advice += ". A gateway may need a header of its own: give `--header`, or `headers` in a study"
        through = f" through {target.proxy}" if target.proxy else ""
        raise ServerError(f"refused the API key{through} ({reply.message}). {advice}")
    named = None
    with suppress(ValueError, AttributeError, RecursionError):
        named = json.loads(reply.first_event).get("model")
    is_refused = reply.failure == "http_4xx" and reply.status != 408
    models = _models(target) if is_refused or reply.status == 500 or named not in (None, target.model) else []
    # Some servers answer to any name, and only their reply shows which model it was. A dated version is the same.
    is_other = named in models and not str(named).startswith(target.model)
    if models and target.model not in models and (is_other or reply.failure):
        detail = f" ({reply.message})" if reply.message else ""
        raise ServerError(f"does not serve the model {target.model!r}{detail}. {suggest(target.model, models[:50])}")
    if is_refused:
        advice = "Check the URL and the model's name" if reply.status not in REFUSED else "Check the model and lengths"
        path = target.path.partition("?")[0]  # A query may hold a key.
        raise ServerError(f"refused a request to {path}: {reply.message.rstrip('.')}. {advice}")


def _models(target: Target) -> list[str]:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        listed = json.loads(get(target, f"{target.address.base}/models{target.address.query}")[1])
        return [str(model["id"]) for model in listed["data"]]
    return []
