"""weft-kv with the clients that people use, on kernel and bypass drivers."""

import json

import pytest
import redis

from resp import KV, encode
from support import BUILD, CPUS, need, rig_for
from harness.program import Program

SHAPES = [("io_uring", 1), ("io_uring", 2), ("epoll", 2), ("xdp-1q-1r", 1), ("xdp-4q-2r", 2),
          ("dpdk-1q-1r", 1), ("dpdk-2q-2r", 2)]


def check_redis_cli(rig, target):
    def cli(*words, **options):
        done = rig.run("redis-cli", *target, *words, **options)
        assert done.returncode == 0 and not done.stderr, done.stderr
        return done.stdout

    assert cli("set", "greeting", "hello world") == "OK\n"
    assert cli("-3", "--no-raw", "mget", "greeting", "absent") == '1) "hello world"\n2) (nil)\n'
    assert cli(input="incr n\nnothing 1\nincr n\n").split("\n")[::3] == ["1", "2"]
    commands = b"".join(encode("set", f"piped:{i}", i) for i in range(3000)).decode()
    assert "errors: 0, replies: 3000" in cli("--pipe", input=commands)
    assert len(set(cli("--scan", "--pattern", "piped:*").split())) == 3000
    assert "db0:keys=3002," in cli("-3", "info", "keyspace")


def check_redis_benchmark(rig, target):
    for depth in (1, 16):
        done = rig.run("redis-benchmark", *target, "-t", "ping,set,get,incr,mset", "--csv",
                       "-n", 320, "-c", 8, "-r", 1000, "-P", depth)
        assert done.returncode == 0 and not done.stderr, done.stderr
        assert len(done.stdout.splitlines()) == 7


def check_redis_py(client, reactors):
    large = bytes(range(256)) * 8000
    assert client.flushall() and client.client_getname() == "me"
    assert client.set("large", large, ex=100) and 0 < client.ttl("large") <= 100
    assert client.rename("large", "moved")
    intact = client.get("moved") == large
    assert intact
    for transaction in (True, False):
        with client.pipeline(transaction) as pipeline:
            for i in range(500):
                pipeline.incrby(f"{transaction}:{i}", i)
            assert pipeline.execute() == list(range(500))
    assert len(set(client.scan_iter("True:*", 100))) == 500
    assert client.incrbyfloat("float", 0.5) == 0.5
    with pytest.raises(redis.ResponseError, match="unknown command 'LPUSH'"):
        client.lpush("list", 1)
    assert client.info()["shards"] == reactors and client.info()["db0"]["keys"] == 1002
    assert client.config_get("maxmemory") == {"maxmemory": str(1 << 30)}
    assert client.command()["mset"]["step_count"] == 2
    assert client.command_count() == len(client.command())


@pytest.mark.parametrize("driver, reactors", SHAPES)
def test_real_clients(driver, reactors):
    need(*(["two CPUs"] if reactors == 2 else []))
    with rig_for(driver) as rig:
        server, (ip, port) = rig.serve(KV, "--cpus", ",".join(map(str, CPUS[:reactors])))
        check_redis_cli(rig, ["-h", ip, "-p", port])
        check_redis_benchmark(rig, ["-h", ip, "-p", port])
        with rig.on_peer(), redis.Redis(ip, port, client_name="me", socket_timeout=20) as client:
            check_redis_py(client, reactors)
        done = rig.run(BUILD / "weft-bench", "kv", f"{ip}:{port}", "--keys", 1000, "--json",
                       "--connections", 8, "--duration", "200ms", "--timeout", "15s")
        assert done.returncode == 0 and json.loads(done.stdout)["errors"] == 0, done.stderr
        rig.check_path(server.stop())


def test_by_default_only_this_host_can_reach_it():
    need("root")  # for a network in which port 6379 is free and private
    with Program([KV]) as server:
        assert server.line(msg="ready")["listen"] == "127.0.0.1:6379"
