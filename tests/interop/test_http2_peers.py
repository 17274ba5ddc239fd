"""HTTP/2 against Go's net/http in both directions, Python's gRPC, and Chromium."""

import queue
import shutil
from pathlib import Path

import grpc
import pytest

from pki import pki
from support import BUILD, CPUS, HTTPD, IS_ROOT, port_of, run
from harness.program import Program


def serve(program, *options):
    return Program([program, "--listen", "127.0.0.1:0", *options])


def identity():
    return pki() / "localhost.pem", pki() / "localhost.key"


def tls_options():
    return "--tls-cert", identity()[0], "--tls-key", identity()[1]


@pytest.fixture(scope="module")
def go_peer(tmp_path_factory):
    directory = tmp_path_factory.mktemp("go")
    run("go", "build", "-o", directory / "peer", Path(__file__).parent / "go_http2.go", seconds=600,
        env={"CGO_ENABLED": "0", "GOCACHE": str(BUILD / "go-cache")}, check=True)
    return directory / "peer"


def test_gos_client_has_a_hundred_bodies_echoed_on_one_connection(go_peer):
    with serve(HTTPD, *tls_options()) as server:
        done = run(go_peer, "client", f"https://localhost:{port_of(server)}/echo",
                   pki() / "root.pem")
        assert done.returncode == 0, done.stderr
        counters = server.stop()
    assert (counters["http2_connections"], counters["http_requests"]) == (1, 100)


def test_wefts_client_multiplexes_to_gos_server(go_peer, tmp_path):
    body = bytes(range(256)) * 2000
    (tmp_path / "body").write_bytes(body)
    with Program([go_peer, "server", *identity()]) as origin, serve(
            BUILD / "examples/weft-gateway", f"https://localhost:{port_of(origin)}",
            "--cpus", str(CPUS[0]), "--ca-file", pki() / "root.pem") as gateway:
        url = f"http://127.0.0.1:{port_of(gateway)}/echo"
        done = run("curl", "-sS", "--parallel", "--parallel-immediate", "--data-binary",
                   f"@{tmp_path}/body", "-o", f"{tmp_path}/echo#1", f"{url}?[1-40]")
        assert done.returncode == 0, done.stderr
        counters = gateway.stop()
    assert all((tmp_path / f"echo{number}").read_bytes() == body for number in range(1, 41))
    assert (counters["upstream_connects"], counters["http_client_requests"]) == (1, 40)


@pytest.fixture
def service():
    with serve(BUILD / "examples/grpc-example") as server, grpc.insecure_channel(
            f"127.0.0.1:{port_of(server)}", [("grpc.enable_http_proxy", 0)]) as channel:
        yield server, channel


def test_a_unary_grpc_call_returns_its_result_or_its_status(service):
    _, channel = service
    upper = channel.unary_unary("/demo.Text/Upper")
    calls = [upper.future(b"a" * size, timeout=20) for size in range(0, 65537, 256)]
    assert [call.result() for call in calls] == [b"A" * size for size in range(0, 65537, 256)]
    for call, size, code in ((upper, 1 << 20, grpc.StatusCode.RESOURCE_EXHAUSTED),
                             (channel.unary_unary("/demo.Text/No"), 1,
                              grpc.StatusCode.UNIMPLEMENTED)):
        with pytest.raises(grpc.RpcError) as failure:
            call(bytes(size), timeout=20)
        assert failure.value.code() == code


def test_a_grpc_stream_answers_as_it_goes_and_can_be_cancelled(service):
    server, channel = service
    for cancels in (False, True):
        sent = queue.SimpleQueue()
        words = channel.stream_stream("/demo.Text/Words")(iter(sent.get, None), timeout=20)
        for number in range(200):
            sent.put(b" one  %d" % number)
            assert (next(words), next(words)) == (b"one", b"%d" % number)
        if cancels:
            words.cancel()
            server.line(msg="cancelled")
        sent.put(None)
        assert cancels or (list(words), words.code()) == ([], grpc.StatusCode.OK)


PAGE = """<!doctype html><body><script>
Promise.all([...Array(50).keys()].map(n => fetch("data.txt?" + n).then(reply => reply.text())))
  .then(texts => {
    const protocols = new Set(performance.getEntriesByType("resource").map(e => e.nextHopProtocol));
    document.body.textContent = [...protocols] + " " + texts.join("").length;
  });
</script>"""


def test_chromium_fetches_over_http2(tmp_path):
    (tmp_path / "index.html").write_text(PAGE)
    (tmp_path / "data.txt").write_text("x" * 100_000)
    with serve(HTTPD, "--root", tmp_path, *tls_options()) as server:
        done = run(shutil.which("chromium"), "--headless", "--disable-gpu", "--disable-quic",
                   "--no-first-run", "--disable-background-networking",
                   "--disable-component-update",
                   "--disable-sync", f"--user-data-dir={tmp_path}/.profile",
                   *["--no-sandbox"] * IS_ROOT, "--ignore-certificate-errors",
                   "--virtual-time-budget=20000", "--dump-dom",
                   f"https://127.0.0.1:{port_of(server)}/")
        assert "<body>h2 5000000</body>" in done.stdout, done.stdout + done.stderr
        assert "http2_protocol_errors" not in server.stop()
