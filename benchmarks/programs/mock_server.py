"""An OpenAI-compatible chat server with known delays, lean enough not to be what a client waits for.

Usage: mock_server.py PORT [TTFT_S GAP_S [queue]]. GET /stats tells what it really did, and starts counting afresh.
With `queue` it reads one prompt at a time, each for TTFT_S.
"""

import asyncio
import json
import statistics
import sys
import time

import httptools
import uvloop

PORT, TTFT_S, GAP_S = int(sys.argv[1]), *map(float, sys.argv[2:4] or (0, 0))
QUEUES = sys.argv[4:] == ["queue"]
ENVELOPE = {"id": "chatcmpl-0123456789abcdef0123456789abcdef", "object": "chat.completion.chunk", "created": 1}
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
arrivals, ttfts, gaps, tokens = [], [], [], [0]


def frame(data):
    return b"%x\r\ndata: %b\n\n\r\n" % (len(data) + 8, data)


def event(delta=None, finish=None, **fields):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}]
    return frame(json.dumps(ENVELOPE | {"model": "mock", "choices": choices} | fields).encode())


ROLE, FINISH = event({"role": "assistant", "content": ""}), event({}, "length")
WORDS = [event({"content": f" {word}"}) for word in ("the", "river", "was", "green", "and", "very", "slow")]


def stats():
    medians = {name: statistics.median(values) for name, values in {"ttft_s": ttfts, "itl_s": gaps}.items() if values}
    answer = {"requests": len(arrivals), "tokens": tokens[0], "first_arrivals": arrivals[:10], **medians}
    arrivals.clear(), ttfts.clear(), gaps.clear()
    tokens[0] = 0
    return answer


class Connection(asyncio.Protocol):
    #: When the prompts that have come so far will have been read.
    free_at = 0.0

    def connection_made(self, transport):
        self.transport, self.parser, self.url, self.body = transport, httptools.HttpRequestParser(self), b"", b""

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_url(self, url):
        self.url += url

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        url, body, self.url, self.body = self.url, self.body, b"", b""
        if not body:
            text = json.dumps(stats() if url == b"/stats" else {"data": [{"id": "mock"}]}).encode()
            self.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(text), text))
            return
        arrivals.append(now := time.monotonic())
        request = json.loads(body)
        count = request.get("max_tokens") or request["max_completion_tokens"]
        prompt = len(str(request["messages"][-1]["content"]).split())
        tokens[0] += count
        usage = {"prompt_tokens": prompt, "completion_tokens": count, "total_tokens": prompt + count}
        tail = FINISH + event(usage=usage) + frame(b"[DONE]") + b"0\r\n\r\n"
        self.transport.write(HEAD + ROLE)
        if TTFT_S:
            begun = max(now, Connection.free_at) if QUEUES else now
            Connection.free_at = begun + TTFT_S
            asyncio.get_running_loop().call_later(begun - now + TTFT_S, self.pace, 0, count, begun, now, tail)
            return
        for number in range(count):
            self.transport.write(WORDS[number % len(WORDS)])
        self.transport.write(tail)

    def pace(self, number, count, arrived, last, tail):
        if self.transport.is_closing():
            return
        now = time.monotonic()
        (gaps if number else ttfts).append(now - last)
        self.transport.write(WORDS[number % len(WORDS)] + (tail if number + 1 == count else b""))
        if number + 1 < count:
            wait = arrived + TTFT_S + (number + 1) * GAP_S - now
            asyncio.get_running_loop().call_later(wait, self.pace, number + 1, count, arrived, now, tail)


async def main():
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", PORT, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


uvloop.run(main())
