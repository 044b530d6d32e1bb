"""Where requests go, and how they are worded for that server."""

from __future__ import annotations

import json
import re
from typing import Any, Literal
from urllib.parse import quote, urlsplit

from msgspec import Struct

from evenbench.loadgen.proxy import Proxy

Endpoint = Literal["chat", "completions", "embeddings", "rerank"]
Lengths = Literal["ignore_eos", "min_tokens", "generation_config", "no_eos", "free"]
PATHS: dict[Endpoint, str] = {
    "chat": "/chat/completions",
    "completions": "/completions",
    "embeddings": "/embeddings",
    "rerank": "/rerank",
}
#: The endpoints that score texts, and generate none.
SCORING = ("embeddings", "rerank")
OWN_KEY = "EVENBENCH_API_KEY"


class CompletionRequest(Struct, omit_defaults=True):
    #: One text, or a conversation. In a reranking, the query.
    prompt: str | list[dict[str, Any]]
    max_tokens: int
    #: A server that counts fewer prompt tokens has cut the prompt.
    least_prompt_tokens: int = 0
    tools: list[Any] | None = None
    tool_choice: str | None = None
    #: To embed or to rerank.
    texts: list[str] | None = None
    #: For how many choices at each place the log-probability is wanted.
    top_logprobs: int = 0

    @property
    def text(self) -> str:
        return self.prompt if isinstance(self.prompt, str) else "\n\n".join(turn["content"] for turn in self.prompt)


class Dialect(Struct, frozen=True):
    """The fields outside the common core that a server takes."""

    #: How a reply is made to run to its full length.
    lengths: Lengths = "free"
    stream_options: bool = True
    #: OpenAI's reasoning models take neither `max_tokens` nor a temperature.
    max_completion_tokens: bool = False


class Address(Struct, frozen=True):
    tls: bool
    host: str
    port: int
    #: Such as `/v1`.
    base: str
    query: str
    #: Set if the URL names one.
    endpoint: Endpoint | None

    @classmethod
    def parse(cls, url: str) -> Address:
        """Parse a server's URL, or raise ValueError with an example of the right form."""
        text = url.strip()
        try:
            parts = urlsplit(text if "://" in text else f"http://{text}")
            host = (parts.hostname or "").encode("idna").decode()
            port = parts.port
        except ValueError:
            host = ""
        if not re.fullmatch(r"[\w.:%-]+", host) or parts.scheme not in ("http", "https"):
            shown = re.sub(r"[^/]*@|\?.*", "", url, flags=re.S)  # Those parts may hold a key.
            raise ValueError(f"{shown!r} is not the URL of a server, such as http://localhost:8000/v1")
        if parts.username or parts.password:
            raise ValueError("the URL holds a user or a password. Put the key in EVENBENCH_API_KEY instead")
        path = quote(parts.path, "/%:@").rstrip("/")
        tls = parts.scheme == "https"
        endpoint = next((name for name, end in PATHS.items() if path.endswith(end)), None)
        if endpoint:
            path = path.removesuffix(PATHS[endpoint])
        elif not re.search(r"/v\d", path):
            path += "/v1"
        query = "?" + quote(parts.query, "=&%+/:") if parts.query else ""
        return cls(tls, host, port or (443 if tls else 80), path, query, endpoint)

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        default_port = 443 if self.tls else 80
        return host if self.port == default_port else f"{host}:{self.port}"

    @property
    def key_variables(self) -> list[str]:
        """The variables whose key it is sent unasked. A provider's goes to that provider alone, and encrypted."""
        is_openai = self.tls and f".{self.host}".endswith(".api.openai.com")
        return [OWN_KEY, "OPENAI_API_KEY"] if is_openai else [OWN_KEY]

    @property
    def is_like_azure(self) -> bool:
        return "/openai/" in f"{self.base}/" or "api-version=" in self.query

    def __str__(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.authority}{self.base}"


class Target(Struct, frozen=True):
    address: Address
    model: str
    endpoint: Endpoint = "chat"
    stream: bool = True
    api_key: str = ""
    #: Added to every request's body.
    extra: dict[str, Any] = {}
    #: The longest wait for a reply's next output.
    stall_s: float = 120.0
    dialect: Dialect = Dialect()
    #: False for a server that closes each connection without saying so.
    reuses_connections: bool = True
    #: The user's own, which replace ours of the same name.
    more_headers: dict[str, str] = {}
    #: Azure takes its key under `api-key`.
    key_header: Literal["Authorization", "api-key"] = "Authorization"
    proxy: Proxy | None = None
    #: Text Embeddings Inference takes what it reranks under `texts`.
    documents_key: Literal["documents", "texts"] = "documents"

    @property
    def path(self) -> str:
        return self.address.base + PATHS[self.endpoint] + self.address.query

    @property
    def headers(self) -> dict[str, str]:
        headers = {"Host": self.address.authority, "User-Agent": "evenbench", "Content-Type": "application/json"}
        headers |= {"Accept": "text/event-stream, application/json", "Accept-Encoding": "identity"}
        if self.api_key:
            headers[self.key_header] = f"Bearer {self.api_key}" if self.key_header == "Authorization" else self.api_key
        if self.proxy and not self.address.tls:  # Through a tunnel they would reach the server.
            headers |= self.proxy.headers
        replaced = set(map(str.lower, self.more_headers))
        return {name: value for name, value in headers.items() if name.lower() not in replaced} | self.more_headers

    @property
    def peer(self) -> tuple[str, int]:
        """The host and the port that connections go to."""
        return (self.proxy.host, self.proxy.port) if self.proxy else (self.address.host, self.address.port)

    def request_path(self, path: str) -> str:
        """A proxy that is not a tunnel needs the whole URL."""
        return f"http://{self.address.authority}{path}" if self.proxy and not self.address.tls else path

    def body(self, request: CompletionRequest) -> dict[str, Any]:
        prompt = request.prompt
        if self.endpoint == "embeddings":
            return {"model": self.model, "input": request.texts} | self.extra
        if self.endpoint == "rerank":
            return {"model": self.model, "query": prompt, self.documents_key: request.texts} | self.extra
        count = request.max_tokens
        dialect = self.dialect
        body: dict[str, Any] = {"model": self.model, "stream": self.stream}
        if self.endpoint == "chat":
            body["messages"] = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
            if request.tools:
                body["tools"] = request.tools
            if request.tool_choice:
                body["tool_choice"] = request.tool_choice
            if request.top_logprobs:
                body |= {"logprobs": True, "top_logprobs": request.top_logprobs}
        else:
            body["prompt"] = request.text
            if request.top_logprobs:
                body["logprobs"] = request.top_logprobs
        if dialect.max_completion_tokens:
            body["max_completion_tokens"] = count
        else:
            body["max_tokens"] = count
            body["temperature"] = 0
        if self.stream and dialect.stream_options:
            body["stream_options"] = {"include_usage": True}
        if dialect.lengths == "ignore_eos":
            body["ignore_eos"] = True
        elif dialect.lengths == "min_tokens":
            body["min_tokens"] = count
        elif dialect.lengths == "generation_config":
            body["generation_config"] = json.dumps({"min_new_tokens": count})
        elif dialect.lengths == "no_eos":
            body["generation_config"] = json.dumps({"eos_token_id": -1})
        return body | self.extra if self.extra else body
