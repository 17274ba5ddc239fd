"""An option is obeyed or refused: repeated, given as 0, or misspelt in the environment."""

import re
import select
import socket
from collections import Counter

import pytest

from support import (BUILD, CPUS, HTTPD, check_datagrams, check_echo, check_one_message, endpoint,
                     get, port_of, receive_all, rig_fixture, run)
from harness.program import Program, parse_log

PROXY = BUILD / "weft-proxy"
rig = rig_fixture("io_uring", "xdp-4q-2r")


def unix_client(path):
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(20)
    client.connect(str(path))
    return client


def test_every_listen_is_served_and_all_stop_together(rig, tmp_path):
    path = tmp_path / "a, b"
    server = rig.start(HTTPD, "--listen", endpoint(rig.ip, 81), "--listen", f"unix:{path}",
                       "--listen", ":82")
    assert port_of(server) == 81
    for client in (rig.connect((rig.ip, 81)), unix_client(path), rig.connect((rig.ip, 82))):
        with client:
            assert get(client, "/plaintext") == "Hello, World!"
    rig.check_path(server.stop())
    assert not path.exists()


def test_a_takeover_takes_every_address(rig):
    command = [HTTPD, "--listen", "0.0.0.0:81", "--listen", "[::]:82"]
    old = rig.start(*command)
    rig.start(*command, "--takeover")
    assert old.process.wait(20) == 0
    with rig.connect((rig.ip, 81)) as client:
        assert get(client, "/plaintext") == "Hello, World!"
    with rig.on_weft(), socket.create_connection(("::1", 82), timeout=20) as client:
        assert get(client, "/plaintext") == "Hello, World!"


def test_each_echo_address_has_its_udp_twin(rig):
    server = rig.start(BUILD / "weft-echo", *(f"--listen={rig.ip}:{port}" for port in (81, 82)))
    for port in (81, 82):
        check_echo(rig.connect((rig.ip, port)), 1000)
        check_datagrams(rig, (rig.ip, port))
    server.stop()


def test_a_list_in_the_environment_is_served():
    with Program([HTTPD], env={"WEFT_LISTEN": " 127.0.0.1:0 , LOCALHOST:0,\r\n"}) as server:
        second = server.line(msg="also listening")["listen"].split(":")[1]
        for port in (port_of(server), second):
            with socket.create_connection(("127.0.0.1", port)) as client:
                assert get(client, "/plaintext") == "Hello, World!"


def test_one_address_in_use_fails_the_start():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = endpoint(*taken.getsockname())
        done = run(HTTPD, "--listen", address, "--listen", "127.0.0.1:0", "--hugepages", "off",
                   seconds=10)
    check_one_message(done, 1, f"cannot listen on {address}")


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_upstreams_take_turns_and_a_dead_one_is_passed_over(tmp_path, family):
    first = socket.create_server(("127.0.0.1", 0))
    second = socket.create_server(("127.0.0.1", 0) if family == socket.AF_INET
                                  else str(tmp_path / "second"), family=family)
    names = [endpoint(*first.getsockname()),
             endpoint(*second.getsockname()) if family == socket.AF_INET
             else f"unix:{tmp_path}/second"]

    def share_of(upstreams):
        reached = Counter()
        for _ in range(20):
            with socket.create_connection(("127.0.0.1", port_of(proxy)), timeout=20) as client:
                upstream, = select.select(upstreams, [], [], 5)[0]
                with upstream.accept()[0] as accepted:
                    accepted.sendall(b"hello")
                assert receive_all(client) == b"hello"
                reached[upstream] += 1
        return [reached[upstream] for upstream in upstreams]

    with first, second, Program([PROXY, "--listen", "127.0.0.1:0", "--cpus", str(CPUS[0]),
                                 *(f"--upstream={name}" for name in names)]) as proxy:
        assert share_of([first, second]) == [10, 10]
        first.close()
        assert share_of([second]) == [20]
        assert proxy.line(msg="ejected a failing back end")["name"] == names[0]


@pytest.mark.parametrize("option, first, second", [
    ("--root", "/usr", "/etc"), ("--tls-cert", "a.pem", "b.pem"),
    ("--admin", "127.0.0.1:1", "127.0.0.1:2")])
def test_a_second_file_or_address_is_wrong_usage(option, first, second):
    check_one_message(run(HTTPD, option, first, option, second, seconds=10), 2,
                      f"{option} takes one value, but was given '{first}' and '{second}'")


def warnings_of(*options, env=None):
    with Program([HTTPD, "--listen", "127.0.0.1:0", *options], env=env) as server:
        server.line(msg="ready")
        return [line for line in parse_log(server.log())
                if line["level"] == "warning" and re.search("repeated|not an option", line["msg"])]


def test_a_second_setting_wins_and_says_so():
    warning, = warnings_of("--drain", "5s", "--drain", "9s", "--root", "/usr", "--root", " /usr")
    assert "--drain" in warning["msg"] and (warning["ignored"], warning["value"]) == ("5s", "9s")


@pytest.mark.parametrize("program, option, zero", [
    (HTTPD, "--max-body", "0"), (HTTPD, "--head-timeout", "0"), (HTTPD, "--idle-timeout", "0ms"),
    (HTTPD, "--min-body-rate", "0k"), (PROXY, "--connect-timeout", "0.0")])
def test_zero_is_never_taken_for_the_default(program, option, zero):
    check_one_message(run(program, option, zero, seconds=10), 2, f"{option}: expected more than 0")
    variable = "WEFT_" + option[2:].upper().replace("-", "_")
    check_one_message(run(program, env={variable: zero}, seconds=10), 2, variable)


def test_a_misspelt_variable_names_the_nearest_option():
    meant = {"WEFT_DRVER": "driver", "WEFT_LISTNE": "listen", "WEFT_LOGLEVEL": "log-level",
             "weft_drain": "drain", "WEFT_MAX-BODY": "max-body", "WEFT_CPU": "cpus",
             "WEFT_MAX_CONNECTION": "max-connections", "WEFT_ADMIN_ADDRESS": "admin"}
    others = ["WEFT_UPSTREAM", "WEFT_SIM_SEED", "WEFT_SERVICE_HOST", "WEFT_", "WEFT_" + "X" * 500]
    warnings = warnings_of(env=dict.fromkeys([*meant, *others], "1"))
    assert {line["msg"].split()[0]: line["fix"].split()[1] for line in warnings} == {
        name: f"--{option}," for name, option in meant.items()}
