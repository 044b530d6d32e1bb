"""An OpenAI-compatible server on loopback, with the quirks and faults that real ones can't be made to show."""

import hashlib
import json
import random
import sys
import threading
import time
import zlib
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Mock:
    ttft_s: float = 0.0
    gap_s: float = 0.0
    #: The wait between the last token and the finish reason.
    finish_s: float = 0.0
    #: Requests beyond so many wait their turn.
    slots: int | None = None
    key: str | None = None
    #: Other weights give other answers.
    weights: str = "a"
    tokens_per_chunk: int = 1
    usage: bool = True
    stop_after: int = 10**9
    context: int = 10**9
    #: Fields that get a 422.
    refuses: tuple = ()
    #: What befalls the requests whose number `when` picks: an HTTP status, "error", "cut", "stall" or "endless".
    fault: int | str | None = None
    when: object = lambda number: number % 4 == 3
    #: It closes each connection so long after a streamed reply, without saying so.
    closes_after_s: float | None = None
    #: Sent in place of any reply, in pieces of a few bytes.
    raw: bytes | None = None
    #: Takes a prompt, and gives the reply's words or None.
    knows: object = lambda prompt: None
    #: If it gives log-probabilities: how far they always lie from the model's own, and how far anew in each reply.
    bias: float | None = None
    jitter: float = 0.0
    logit_step: float = 0.0
    #: Takes a prompt that offers tools, and gives the arguments of a call as text, or None.
    calls: object = lambda prompt: None
    #: A request without these gets a 401 that repeats what it had.
    needs_headers: dict = field(default_factory=dict)
    gzips: bool = False
    #: It reports the longest earlier prompt that opens this one as cached.
    caches: bool = False
    #: Its page at /metrics.
    metrics: str | None = None
    #: Takes the items of a reply with embeddings or scores, and gives those that are sent.
    rewrites: object = lambda items: items
    url: str = ""
    bodies: list = field(default_factory=list)
    headers: list = field(default_factory=list)
    arrivals: list = field(default_factory=list)

    @property
    def prompts(self):
        return list(map(prompt_of, self.bodies))


def prompt_of(body):
    return body.get("prompt") or "\n".join(turn["content"] for turn in body["messages"])


def log_probabilities(mock, prompt, words, start, is_chat):
    places = []
    for place, word in list(enumerate(words))[start : start + mock.tokens_per_chunk]:
        always, anew = random.Random(f"{prompt}{place}"), random.Random(f"{prompt}{place}/{len(mock.bodies)}")
        values = [-1.11 * rank + always.gauss(-1, mock.bias) + anew.gauss(0, mock.jitter) for rank in range(5)]
        if mock.logit_step:
            values = [round(value / mock.logit_step) * mock.logit_step - 0.01 for value in values]
        places.append(dict(zip([word, *"wxyz"], values, strict=True)))
    if not is_chat:
        return {"tokens": [next(iter(best)) for best in places], "top_logprobs": places}
    tops = [[{"token": token, "logprob": value} for token, value in best.items()] for best in places]
    return {"content": [top[0] | {"top_logprobs": top} for top in tops]}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        if self.path == "/metrics" and self.server.mock.metrics:
            return self.whole(200, self.server.mock.metrics)
        return self.whole(200, {"data": [{"id": "mock"}]})

    def do_POST(self):
        mock, body = self.server.mock, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if mock.key and self.headers["Authorization"] != f"Bearer {mock.key}":
            return self.whole(401, {"error": {"message": f"Wrong key: {self.headers['Authorization']}"}})
        if wrong := [name for name, value in mock.needs_headers.items() if self.headers.get_all(name) != [value]]:
            return self.whole(401, {"error": f"Unknown: {str(self.headers[wrong[0]]).split()[-1]}"})
        if body["model"] != "mock":
            return self.whole(404, {"error": {"message": "No such model"}})
        if refused := set(mock.refuses) & set(body):
            return self.whole(422, {"detail": f"Unexpected fields: {refused}"})
        with self.server.lock:
            fault = mock.fault if mock.when(len(mock.bodies)) else None
            mock.bodies.append(body)
            mock.headers.append(self.headers)
            mock.arrivals.append(time.monotonic())
        if isinstance(fault, int):
            return self.whole(fault, {"error": {"message": "Try later"}})
        with self.server.slots:
            return self.reply(mock, body, fault) if "completions" in self.path else self.score(mock, body)

    def score(self, mock, body):
        time.sleep(mock.ttft_s)
        texts = body.get("input") or body.get("documents") or body["texts"]
        dice = [random.Random(mock.weights + body.get("query", "") + text) for text in texts]
        if "input" in body:
            items = [{"index": at, "embedding": [die.gauss(1, 0.3) for _ in range(16)]} for at, die in enumerate(dice)]
        else:
            items = [{"index": at, "relevance_score": die.gauss(-2, 3)} for at, die in enumerate(dice)]
            items.sort(key=lambda item: -item["relevance_score"])
        usage = {"total_tokens": sum(min(len(text.split()), mock.context) for text in texts)}
        reply = {"data" if "input" in body else "results": mock.rewrites(items), "usage": usage}
        return self.whole(200, reply["results"] if "texts" in body else reply)

    def reply(self, mock, body, fault):
        prompt, asked = prompt_of(body), body.get("max_tokens") or body["max_completion_tokens"]
        letters = hashlib.shake_128((mock.weights + prompt).encode()).hexdigest(asked)[: min(asked, mock.stop_after)]
        words = [f" {word}" for word in mock.knows(prompt) or letters]
        usage = {"prompt_tokens": min(len(prompt.split()), mock.context), "completion_tokens": len(words)}
        if mock.caches:
            earlier = [len(other.split()) for other in mock.prompts if other != prompt and prompt.startswith(other)]
            usage["prompt_tokens_details"] = {"cached_tokens": max(earlier, default=0)}
        usage, finish = {"usage": usage} if mock.usage else {}, "length" if len(words) == asked else "stop"

        def choice(text, key="delta", **more):
            output = {"text": text} if "prompt" in body else {key: {"content": text}}
            return {"model": "mock", "choices": [output | more]}

        def scored(start):
            if mock.bias is None or not body.get("logprobs"):
                return {}
            return {"logprobs": log_probabilities(mock, prompt, words, start, is_chat="messages" in body)}

        if not body["stream"]:
            time.sleep(mock.ttft_s)
            return self.whole(200, choice("".join(words), "message", finish_reason=finish) | usage)
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        if mock.gzips:
            self.send_header("Content-Encoding", "gzip")
            self.packer = zlib.compressobj(wbits=31)
        self.end_headers()
        if mock.raw:
            for start in range(0, len(mock.raw), 7):
                self.piece(mock.raw[start : start + 7])
            return self.piece(b"")
        self.event({"choices": [{"delta": {"role": "assistant", "content": None}}]})
        time.sleep(mock.ttft_s)
        if arguments := body.get("tools") and body.get("tool_choice") != "none" and mock.calls(prompt):
            for piece in ({"name": "search"}, {"arguments": arguments[:5]}, {"arguments": arguments[5:]}):
                self.event({"choices": [{"delta": {"tool_calls": [{"index": 0, "function": piece}]}}]})
            words = []
        for start in range(0, len(words), mock.tokens_per_chunk):
            time.sleep(mock.gap_s * mock.tokens_per_chunk * bool(start))
            self.event(choice("".join(words[start : start + mock.tokens_per_chunk]), **scored(start)))
            if fault:
                return self.go_wrong(fault, choice(" more"))
        time.sleep(mock.finish_s)
        self.event(choice("", finish_reason=finish))
        self.event({"choices": []} | usage)
        self.piece(b"data: [DONE]\n\n")
        self.piece(b"")
        if mock.closes_after_s is not None:
            time.sleep(mock.closes_after_s)
            self.close_connection = True
        return None

    def go_wrong(self, fault, chunk):
        self.close_connection = True
        if fault == "error":
            self.event({"error": {"message": "Out of memory"}})
            self.piece(b"")
        while fault in ("stall", "endless"):
            self.piece(b": still here\n\n") if fault == "stall" else self.event(chunk)
            time.sleep(0.05 * (fault == "stall"))

    def event(self, fields):
        self.piece(f"data: {json.dumps(fields)}\n\n".encode())

    def piece(self, data):
        if data and self.server.mock.gzips:
            data = self.packer.compress(data) + self.packer.flush(zlib.Z_SYNC_FLUSH)
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def whole(self, status, fields):
        data = (fields if isinstance(fields, str) else json.dumps(fields)).encode()
        self.send_response(status)
        if self.server.mock.gzips:
            self.send_header("Content-Encoding", "gzip")
            data = zlib.compress(data, wbits=31)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


class Server(ThreadingHTTPServer):
    request_queue_size = 1024
    block_on_close = False

    def handle_error(self, *arguments):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(*arguments)


@contextmanager
def mock_server(port=0, tls=None, **settings):
    mock = Mock(**settings)
    with Server(("127.0.0.1", port), Handler) as server:
        server.mock, server.lock = mock, threading.Lock()
        server.slots = threading.Semaphore(mock.slots) if mock.slots else nullcontext()
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        mock.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield mock
        finally:
            server.shutdown()


if __name__ == "__main__":
    with mock_server(int(sys.argv[1]), **json.loads(sys.argv[2])):
        threading.Event().wait()
