"""What weft-kv says of its clients, to Redis's own tools and beside Redis."""

import re
import subprocess

import redis

from resp import OK, encode, redis_serving, serving
from support import port_of, reset, run
from harness.program import wait_for


def fields_of(line):
    return dict(field.split("=") for field in line.split(" "))


def describe_clients(connect):
    """What any two servers must agree on."""
    with connect() as silent, connect() as queuing, connect() as client:
        assert silent.ask("hello", 3, "setname", "silent")[0] == "%"
        assert queuing.ask_all([["multi"], ["incr", "a"]])[0] == OK
        ids = [client.ask("client", "id")[1], 10 ** 9]
        lines = [line for words in (["info"], ["list"], ["list", "type", "Normal"],
                                    ["list", "id", *ids])
                 for line in client.ask("client", *words)[1].decode().splitlines()]
        ports = {other.socket.getsockname()[1]: name for name, other in
                 (("silent", silent), ("queuing", queuing), ("asking", client))}
        described = [(ports.get(int(fields["addr"].removeprefix("127.0.0.1:"))), list(fields),
                      [fields[name] for name in ("name", "flags", "db", "multi", "cmd", "resp")])
                     for fields in map(fields_of, lines)]
        assert fields_of(lines[0])["laddr"] == "%s:%d" % client.socket.getpeername()
        return sorted(entry for entry in described if entry[0]), client.ask_all(
            [["client", *words] for words in (["list", "type", "pubsub"], ["list", "type", "x"],
                                              ["list", "id", "x"], ["list", "id"], ["list", "x"],
                                              ["info", "x"])])


def test_clients_of_all_threads_are_described_as_by_redis(tmp_path):
    with serving(2) as (_, connect), redis_serving(tmp_path) as (_, connect_to_redis):
        ours = describe_clients(connect)
        assert len(ours[0]) == 8 and ours == describe_clients(connect_to_redis)


def test_rediss_tools_read_the_clients_and_the_statistics():
    with serving(2) as (server, _), redis.Redis(port=port_of(server), client_name="me") as client:
        cli = ["redis-cli", "-p", str(port_of(server))]
        assert client.set("a", 1) and client.client_info()["name"] == "me"
        assert [entry["name"] for entry in client.client_list()] == ["me"]
        with subprocess.Popen(["stdbuf", "-oL", *cli, "--stat"], stdout=subprocess.PIPE,
                              text=True) as stat:
            lines = [stat.stdout.readline() for _ in range(3)]
            stat.terminate()
        # Keys, memory, clients, blocked clients, requests and connections.
        assert re.fullmatch(r"1 +[\d.]+K +2 +0 +\d+ \(\+\d+\) +2 *\n", lines[2]), lines
        assert " cmd=client|info " in run(*cli, "client", "info").stdout
        assert " name=me " in run(*cli, "-3", "client", "list").stdout


def test_a_client_that_asks_and_resets_at_once_is_forgotten():
    with serving(2) as (_, connect), connect() as client:
        for _ in range(500):
            for _ in range(10):
                leaver = connect()
                leaver.send(encode("incr", "left"))
                leaver.stream.close()
                reset(leaver.socket)
            assert client.ask("incr", "stayed")[0] == ":"
        wait_for(lambda: client.info("connected_clients") == 1, "the leavers to be forgotten")
