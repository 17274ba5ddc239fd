"""Host names, against a name server and a hosts file of the test's own."""

import socket
from collections import Counter

import pytest

from name_server import SERVER_FAILURE, Zone, name_server, with_own_names
from support import (BUILD, DRIVERS, KERNEL_DRIVERS, PROGRAMS, check_echo, check_one_message,
                     family_of, need, port_of, rig_for, run)
from harness.program import Program, parse_log

PEER = PROGRAMS / "io_peer"
MANY_V4 = [f"127.1.{i // 250}.{i % 250 + 1}" for i in range(2000)]
MANY_V6 = [f"fd00::{i + 1:x}" for i in range(2000)]
NAMES = {"both.test": ["127.0.0.1", "::1"], "six.test": ["::1"], "empty.test": [],
         "broken.test": SERVER_FAILURE, "large.test": MANY_V4 + MANY_V6,
         "twice.test": ["127.0.0.2", "127.0.0.2", "::ffff:127.0.0.2"],
         "partly-ours.test": ["198.18.9.9", "::1"], "not-ours.test": ["198.18.9.9"]}


@pytest.fixture
def zone():
    need("root")
    with name_server(Zone(NAMES)) as served:
        yield served


@pytest.fixture
def isolated(zone, tmp_path):
    return with_own_names(tmp_path, "127.0.0.9 listed.test\n")


def ask(isolated, *arguments):
    """Returns what it printed, and its log's fields."""
    done = run(*isolated, PEER, *arguments, seconds=25)
    assert done.returncode == 0, done.stderr
    return done.stdout.split(), {key: value for line in parse_log(done.stderr)
                                 for key, value in line.items()}


@pytest.mark.parametrize("address, printed", [
    (" Both.TEST.:80\r\n", "[::1]:80 127.0.0.1:80 ok"), ("listed.test:1", "127.0.0.9:1 ok"),
    ("twice.test:1", "127.0.0.2:1 ok"), ("unknown.test:1", "ENXIO"), ("empty.test:1", "ENXIO"),
    ("broken.test:1", "EREMOTEIO"), ("a..test:1", "EINVAL")])
def test_each_kind_of_answer(isolated, address, printed):
    assert ask(isolated, "resolve", address)[0] == printed.split()


def test_a_large_answer_gives_both_families_in_turn(isolated, zone):
    *found, result = ask(isolated, "resolve", "large.test:9")[0]
    assert result == "ok" and len(set(found)) == 64 and zone.asked["large.test", "tcp"] > 0
    assert {address.removesuffix(":9") for address in found[::2]} <= set(MANY_V4)
    assert {address[1:].removesuffix("]:9") for address in found[1::2]} <= set(MANY_V6)


def test_connecting_by_a_large_answer_leaves_most_of_a_default_stack(isolated):
    with socket.create_server(("0.0.0.0", 7000)):
        printed, log = ask(isolated, "connect", "large.test:7000")
    assert printed[0].removesuffix(":7000") in MANY_V4 and 4 <= int(log["kib"]) <= 64
    # IPv6 has no route there, which is not the error to show.
    assert ask(isolated, "connect", "large.test:7000")[0] == ["ECONNREFUSED"]


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
@pytest.mark.parametrize("ipv6, winner", [("serves", "[::1]"), ("refuses", "127.0.0.1"),
                                          ("is silent", "127.0.0.1")])
def test_ipv6_goes_first_and_ipv4_follows(isolated, driver, ipv6, winner):
    need(driver)
    with socket.create_server(("127.0.0.1", 7000)), socket.socket(socket.AF_INET6) as six, \
            socket.socket(socket.AF_INET6) as filler:
        six.bind(("::1", 7000))
        if ipv6 != "refuses":
            six.listen(0)
        if ipv6 == "is silent":
            filler.connect(("::1", 7000))
        printed, _ = ask(isolated, "connect", "both.test:7000", "--driver", driver)
    assert printed == [f"{winner}:7000", "ok"]


def test_threads_stuck_on_a_name_hold_up_no_deadline_and_no_exit(isolated):
    printed, log = ask(isolated, "resolve", "slow.test:1", "--copies", 100, "--timeout", "0.5")
    assert printed == ["ETIMEDOUT"] * 100 and log["name_lookups"] == "1"


def test_too_many_names_at_once_are_refused(isolated):
    printed, log = ask(isolated, "resolve", "n#.slow.test:1", "--copies", 1200, "--timeout", "2")
    counts = Counter(printed)
    assert 1024 <= counts["ETIMEDOUT"] <= 1040
    assert counts["ENOBUFS"] == 1200 - counts["ETIMEDOUT"] == int(log["name_refusals"])


@pytest.mark.parametrize("name, ip", [("both.test", "127.0.0.1"), ("six.test", "::1"),
                                      ("partly-ours.test", "::1")])
def test_serving_tcp_and_udp_on_a_name(isolated, name, ip):
    with Program([*isolated, BUILD / "weft-echo", "--listen", f"{name}:7000"]) as server:
        check_echo(socket.create_connection((ip, port_of(server)), 20), 1000)
        with socket.socket(family_of(ip), socket.SOCK_DGRAM) as udp:
            udp.settimeout(20)
            udp.sendto(b"ping", (ip, 7000))
            assert udp.recv(9) == b"ping"
        server.stop()


@pytest.mark.parametrize("name, cause, fix", [
    ("unknown.test", "No such host", "spelling"), ("broken.test", "name server", "resolv.conf"),
    ("not-ours.test", "Cannot assign", "that this host has")])
def test_a_name_that_cannot_be_served_is_explained(isolated, name, cause, fix):
    check_one_message(run(*isolated, BUILD / "weft-httpd", "--listen", f"{name}:80"), 1, cause, fix)


@pytest.mark.parametrize("driver", DRIVERS)
def test_the_proxy_takes_names_on_both_sides(driver, tmp_path):
    need("root")
    with rig_for(driver) as rig, rig.socket() as upstream:
        upstream.bind((rig.peer_ip, 7001))
        upstream.listen()
        isolated = with_own_names(
            tmp_path, f"{rig.ip} front.test\n::1 back.test\n{rig.peer_ip} back.test\n")
        proxy = rig.start(*isolated, BUILD / "weft-proxy", "--listen", "front.test:7000",
                          "--upstream", "back.test:7001")
        with rig.connect((rig.ip, 7000)) as client, upstream.accept()[0] as accepted:
            accepted.sendall(b"hello")
            assert client.recv(9) == b"hello"
        rig.check_path(proxy.stop())
