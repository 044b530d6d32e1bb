"""Loads through what stands between a client and a model: headers, proxies and compression. And a server's gauges."""

import base64
import gzip
import select
import shlex
import socket
import socketserver
import ssl
import subprocess
import threading
from pathlib import Path

import pytest
from support import PYTHON, ROOT, run_study, values_of

import evenbench
from evenbench.errors import InputError
from evenbench.loadgen import gauges
from evenbench.loadgen.proxy import proxy_for
from evenbench.loadgen.reply import MAX_EVENT_BYTES, Reply

SMALL = {"input_tokens": 8, "output_tokens": 6, "requests": 4, "warmup": 0}
LOAD = {"name": "llm-serve", "model": "mock", **SMALL}
CHUNK = b'data: {"choices": [{"text": "a", "finish_reason": "stop"}]}\n\n'


def load(url, **settings):
    (row,) = evenbench.load(url, "mock", **SMALL | settings, out="run").results
    return row


def stored(folder="run"):
    return " ".join(f"{path} {path.read_text()}" for path in Path(folder).rglob("*") if path.is_file())


def test_headers_reach_the_server_replace_ours_and_are_never_stored(server, cli, monkeypatch):
    monkeypatch.setenv("EVENBENCH_API_KEY", "not-this-one")
    mock = server(needs_headers={"X-Team": "zq1", "Authorization": "Token a:b c", "X-Title": "evenbench"})
    flags = ["--header", "X-Team:zq1", "--header", "authorization: Token a:b c", "-H", "X-Title: evenbench"]
    done = cli("load", mock.url, "--model", "mock", "--requests", 2, *flags, "--out", "run")
    assert len(mock.bodies) == 5
    assert not any(value in stored() + done.stdout + done.stderr for value in ("zq1", "a:b c"))
    assert "Export it as HEADER_" in cli("reproduce", "run", "--yes", status=2).stderr
    monkeypatch.setenv("HEADER_X_TEAM", "zq1")
    monkeypatch.setenv("HEADER_AUTHORIZATION", "Token a:b c")
    monkeypatch.setenv("HEADER_X_TITLE", "evenbench")
    cli("reproduce", "run", "--yes")
    assert len(mock.bodies) == 10


def test_a_header_that_the_server_repeats_in_its_error_is_not_stored(server):
    row = load(server(needs_headers={"X-Pass": "right"}).url, header={"X-Pass": "Bearer gate-9-opener"})
    assert "--header" in row["reason"]
    assert "gate-9-opener" not in stored()


def test_each_contender_of_a_study_has_its_own_headers_which_may_name_a_variable(server, monkeypatch):
    monkeypatch.setenv("GATE", "open-up-77")
    mocks = server(), server()
    first = {"name": "a", "url": mocks[0].url, "headers": {"Authorization": "Bearer ${GATE}", "X-Gate": "$GATE"}}
    second = {"name": "b", "url": mocks[1].url, "headers": [{"X-Route": "zq1"}, {"X-Route": "zq2"}]}
    run = run_study(first, second, workloads=[LOAD], rounds=1)
    assert {(sent["Authorization"], sent["X-Gate"]) for sent in mocks[0].headers} == {
        ("Bearer open-up-77", "open-up-77")
    }
    assert {(sent["X-Route"], sent["X-Gate"]) for sent in mocks[1].headers} == {("zq1", None), ("zq2", None)}
    assert not any(value in stored(run.path) for value in ("open-up-77", "zq1", "zq2"))


def test_a_copy_of_the_study_keeps_no_headers_value(server):
    contender = f"{{url: '{server().url}', files: [study.yaml], headers: {{X-Tenant: acme-corp, X-Zone: 'zq7'}}}}"
    Path("study.yaml").write_text(f"rounds: 1\nworkloads: [{LOAD}]\ncontenders: [{contender}]\n")
    run = evenbench.run("study.yaml")
    assert "X-Tenant: <secret:HEADER_X_TENANT>" in stored(run.path)
    assert "acme-corp" not in stored(run.path) and "zq7" not in stored(run.path)


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("hush-hush", "Name: value"),
        ("Bearer hush: x", "Name: value"),
        ("X-A: hush\r\nX-B: 1", "on one line"),
        ("X-A:", "needs a value"),
        ("Content-Length: 1", "can't be set"),
        (["X-A: hush", "X-A: hush"], "twice"),
    ],
)
def test_a_bad_header_is_refused_without_its_value(server, header, words):
    with pytest.raises(InputError, match=words) as error:
        load(server().url, header=header)
    assert "hush" not in str(error.value)


def test_azures_address_gets_the_key_under_its_own_header(server, monkeypatch):
    monkeypatch.setenv("EVENBENCH_API_KEY", "azure-key-123")
    mock = server(needs_headers={"api-key": "azure-key-123"})
    row = load(f"{mock.url}/openai/deployments/d/chat/completions?api-version=2024-10-21")
    assert values_of(row)["requests_ok"] == 4


class Relay(socketserver.BaseRequestHandler):
    """A proxy that passes everything to the one server that its test names."""

    def handle(self):
        head = self.request.recv(2**16)
        self.server.heads.append(head.decode())
        if self.server.refuses:
            self.request.sendall(b"HTTP/1.1 407 Who are you\r\nContent-Length: 0\r\n\r\n")
            return
        with socket.create_connection(("127.0.0.1", self.server.onward)) as onward:
            if head.startswith(b"CONNECT"):
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                onward.sendall(head)
            other = {self.request: onward, onward: self.request}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(2**16):
                other[ready].sendall(data)


@pytest.fixture
def proxy(monkeypatch):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.heads, relay.refuses, relay.daemon_threads = [], False, True
        relay.handle_error = lambda *_: None  # Clients hang up.
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://me:p%40ss-word-1@127.0.0.1:{relay.server_address[1]}")
        threading.Thread(target=relay.serve_forever, args=[0.01], daemon=True).start()
        yield relay
        relay.shutdown()


def tls_context(monkeypatch):
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    new = ["-newkey", "ed25519", "-nodes", "-keyout", "key", "-out", "certificate"]
    subprocess.run(["openssl", "req", "-x509", *new, *subject], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("certificate", "key")
    monkeypatch.setenv("SSL_CERT_FILE", str(Path("certificate").absolute()))
    return context


@pytest.mark.parametrize("tls", [False, True])
def test_a_load_goes_through_the_proxy_and_its_row_says_so(server, proxy, monkeypatch, tls):
    mock = server(tls=tls_context(monkeypatch) if tls else None, ttft_s=0.1)
    proxy.onward = int(mock.url.rpartition(":")[2])
    row = load(mock.url)
    assert values_of(row)["requests_ok"] == 4
    assert f"through the proxy 127.0.0.1:{proxy.server_address[1]}" in str(row["notes"])
    opening = f"CONNECT 127.0.0.1:{proxy.onward} " if tls else f"POST {mock.url}/v1/chat/completions "
    credentials = base64.b64encode(b"me:p@ss-word-1").decode()
    assert sum(head.startswith(opening) and credentials in head for head in proxy.heads) >= 5
    assert not tls or not any(sent["Proxy-Authorization"] for sent in mock.headers)
    assert "ss-word-1" not in stored() and credentials not in stored()


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_that_refuses_is_named_as_the_cause(server, proxy, scheme):
    proxy.refuses = True
    reason = load(server().url.replace("http", scheme))["reason"]
    assert all(words in reason for words in ("through the proxy", "407", "NO_PROXY"))


def test_a_server_that_evenbench_starts_or_that_is_exempt_is_reached_directly(server, proxy, monkeypatch):
    command = f"{PYTHON} {shlex.quote(str(ROOT / 'tests/chat_server.py'))} $EVENBENCH_PORT {{}}"
    (started,) = run_study({"name": "mine", "command": command}, workloads=[LOAD], rounds=1).results
    monkeypatch.setenv("NO_PROXY", "127.0.0.0/8")
    (exempt,) = evenbench.load(server().url, "mock", **SMALL).results
    assert [values_of(row)["requests_ok"] for row in (started, exempt)] == [4, 4]
    assert not proxy.heads and "proxy" not in str(started["notes"] + exempt["notes"])


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_exempt"),
    [
        ("*", "a.test", True),
        ("b.test, .a.test", "llm.a.test", True),
        ("*.A.test", "llm.a.test", True),
        ("a.test", "aa.test", False),
        ("a.test:8000", "a.test", True),
        ("a.test:9000", "a.test", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8", "11.1.2.3", False),
        ("[::1]", "::1", True),
    ],
)
def test_no_proxy_takes_domains_ports_and_networks(monkeypatch, no_proxy, host, is_exempt):
    monkeypatch.setenv("http_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert (proxy_for(False, host, 8000) is None) == is_exempt


def test_a_kind_of_proxy_that_cannot_be_used_is_refused_without_its_password(monkeypatch):
    monkeypatch.setenv("http_proxy", "socks5://me:hush@proxy.test")
    monkeypatch.setenv("no_proxy", "other.test")
    with pytest.raises(ValueError, match=r"^HTTP_PROXY is not of the form http://HOST:PORT\. .* NO_PROXY$"):
        proxy_for(False, "a.test", 80)


@pytest.mark.parametrize("stream", [True, False])
def test_compressed_replies_are_read_as_they_come(server, stream):
    values = values_of(load(server(gzips=True, gap_s=0.05).url, stream=stream))
    assert values["output_tokens_per_s"] == pytest.approx(6 * values["requests_per_s"])
    assert (values["requests_ok"], "tpot_p50_s" in values) == (4, stream)


@pytest.mark.parametrize(
    ("encoding", "body", "chunks", "words"),
    [
        ("gzip", gzip.compress(CHUNK) * 3, 3, ""),
        ("gzip", CHUNK, 0, "not compressed"),
        ("gzip", gzip.compress(b"\n" * (MAX_EVENT_BYTES + 1), 1), 0, "over the limit"),
        ("br", b"\x1b", 0, "compressed with br"),
    ],
    ids=["piece by piece", "mislabelled", "too large", "unknown"],
)
def test_a_compressed_body_is_read_or_fails_with_the_cause(encoding, body, chunks, words):
    reply = Reply()
    reply.set_encoding(encoding)
    reply.feed(body, 1)
    reply.close(2, is_complete=True)
    assert (reply.chunks, bool(reply.failure), words in reply.message) == (chunks, bool(words), True)


VLLM = """# HELP vllm:num_requests_waiting Number of requests waiting.
vllm:num_requests_waiting{engine="0",model_name="a} b"} 2.0
vllm:num_requests_waiting{engine="1",model_name="a} b"} 3.0
vllm:num_requests_waiting_by_reason{reason="capacity"} 5.0
vllm:num_requests_running{engine="0"} NaN
vllm:kv_cache_usage_perc{engine="0"} 2.5e-01
vllm:gpu_cache_usage_perc{engine="0"} 0.9
"""


@pytest.mark.parametrize(
    ("text", "reading"),
    [
        (VLLM, {"server_waiting": 5, "server_cache": 0.25}),
        ('sglang:num_queue_reqs{tp_rank="0"} 4\nsglang:num_queue_reqs{tp_rank="1"} 4\n', {"server_waiting": 4}),
        ("llamacpp:requests_processing 2 1700000000\r\n", {"server_running": 2}),
        ("<html>Sign in</html>", {}),
    ],
)
def test_each_engines_gauges_are_known(text, reading):
    assert gauges.gauges_in(text) == reading


def test_a_servers_own_gauges_stand_beside_ours_as_reported(server, cli, monkeypatch):
    monkeypatch.setattr(gauges, "EVERY_S", 0.05)
    metrics = load(server(metrics=VLLM, ttft_s=0.5).url)["metrics"]
    waiting, cache = metrics["server_waiting_peak_requests"], metrics["server_cache_mean_fraction"]
    assert (waiting["value"], waiting["source"], cache["value"]) == (5, "reported", 0.25)
    assert "peak waiting" in cli("report", "run").stdout
