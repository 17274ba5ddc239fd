"""Options, the choice of driver, and each way that starting can fail."""

import errno
import re
import socket

import pytest

from support import (BUILD, CPUS, HTTPD, NULL_DEVICE, ROOT, PROGRAMS, WITHOUT_PRIVILEGES,
                     check_one_message, get, need, port_of, run)
from harness import rigs
from harness.program import Program

ANY_PORT = ["--listen", "127.0.0.1:0"]
DPDK = ["--driver", "dpdk", "--ip", "198.18.0.1/16", "--cpus", CPUS[0]]


@pytest.mark.parametrize("options, cause", [
    (["--frobnicate"], "unknown option --frobnicate"),
    (["-x"], "unknown option -x"),
    (["--driver"], "--driver needs a value"),
    (["--driver", "kqueue"], "io_uring, epoll"),
    (["--cpus", "3-1"], "--cpus: expected"),
    (["--drain", "soon"], "a duration"),
    (["--buffers", "100"], "a power of two"),
    (["--listen", "8080"], "host:port"),
    (["--listen", ":70000"], "0 to 65535"),
    (["stray"], "unexpected argument 'stray'"),
    (["--device", "eth0"], "--device does not apply"),
    (["--driver", "xdp"], "needs a device"),
    (["--driver", "xdp", "--device", "eth9", "--ip", "198.18.0.1/16"], "--ip does not apply"),
    (["--driver", "dpdk"], "needs a device"),
    (["--driver", "dpdk", "--device", "net_null0"], "needs an address"),
    ([*NULL_DEVICE, "--ip", "198.18.0.1"], "prefix"),
    ([*NULL_DEVICE, "--ip", "198.18.0.9-198.18.0.2/16"], "a range"),
    ([*NULL_DEVICE, "--gateway", "198.19.0.1"], "--gateway is not on"),
    ([*NULL_DEVICE, "--ip", "fd00::1"], "prefix"),
    ([*NULL_DEVICE, "--ip", "fd00::1/129"], "prefix"),
    ([*NULL_DEVICE, "--ip", "ff02::1/64"], "an address and prefix"),
    ([*NULL_DEVICE, "--ip", "198.18.0.1-fd00::1/16"], "a range"),
    ([*NULL_DEVICE, "--gateway", "fe80::1"], "--gateway is not on"),
    ([*NULL_DEVICE, "--ip", "fd00::1/64", "--gateway", "fd01::1"], "--gateway is not on"),
    ([*NULL_DEVICE, "--ip", "fd00::1/64", "--gateway", "fd00::2,fd00::3"], "one of each"),
    ([*NULL_DEVICE, "--mtu", "1279"], "1280 to 9216"),
    ([*NULL_DEVICE, "--mtu", "9217"], "1280 to 9216"),
    ([*NULL_DEVICE, "--vlan", "0"], "1 to 4094"),
    ([*NULL_DEVICE, "--vlan", "4095"], "1 to 4094"),
    ([*NULL_DEVICE, "--congestion", "vegas"], "cubic"),
    ([*NULL_DEVICE, "--buffer-budget", "plenty"], "--buffer-budget: expected"),
    (["--driver", "xdp", "--device", "eth9", "--mtu", "9000"], "--mtu does not apply"),
    (["--driver", "xdp", "--device", "eth9", "--vlan", "100"], "--vlan does not apply"),
    (["--congestion", "cubic"], "--congestion does not apply"),
    (["--buffer-budget", "64M"], "--buffer-budget does not apply"),
])
def test_wrong_usage(options, cause):
    check_one_message(run(HTTPD, *options), 2, cause)


def test_the_stacks_options_are_read_as_people_write_them():
    need("dpdk")
    with Program([HTTPD, *NULL_DEVICE, "--cpus", str(CPUS[0]), "--listen", "[fd00::3]:80",
                  "--ip", "198.18.0.1/16, [FD00::1]-[FD00::9]/64", "--mtu", " 9000",
                  "--gateway", "FE80::1, 198.18.0.254", "--vlan", "100 ",
                  "--congestion", "NewReno", "--buffer-budget", "16 MiB"]) as server:
        assert server.line(msg="ready")["listen"] == "[fd00::3]:80"


def test_the_environment_is_read_as_people_write_it_and_a_flag_wins():
    environment = {"WEFT_DRIVER": " EPoll\r\n", "WEFT_LISTEN": "LOCALHOST:0", "WEFT_CPUS": "wrong",
                   "WEFT_HUGEPAGES": "No", "WEFT_DRAIN": ""}
    check_one_message(run(HTTPD, env=environment), 2, "WEFT_CPUS: expected")
    with Program([HTTPD, f"--cpus={CPUS[0]}"], environment) as server:
        ready = server.line(msg="ready")
    assert (ready["driver"], ready["reactors"], ready["hugepages"]) == ("epoll", "1", "off")


def test_by_default_there_is_a_reactor_for_each_cpu_of_the_mask():
    with Program(["taskset", "-c", str(CPUS[-1]), HTTPD, *ANY_PORT], {"WEFT_CPUS": ""}) as server:
        assert server.line(msg="ready")["reactors"] == "1"


@pytest.mark.parametrize("program", ["weft-httpd", "weft-kv", "weft-echo", "weft-proxy",
                                     "weft-bench"])
def test_the_reference_page_is_what_help_prints(program):
    page = (ROOT / "docs/reference/options.md").read_text()
    own, common = run(BUILD / program, "--help").stdout.split("\nOptions of every Weft program:\n")
    assert own in page and common in page


def test_a_taken_port():
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as holder:
        address = "%s:%d" % holder.getsockname()
        check_one_message(run(HTTPD, "--listen", address), 1, f"{address} (stream): Address alr",
                          "stop the process")


def test_a_privileged_port():
    need("root")  # for a network with the default limit
    check_one_message(run(*WITHOUT_PRIVILEGES, HTTPD, "--listen", "127.0.0.1:80"), 1,
                      "Permission denied", "CAP_NET_BIND_SERVICE")


def test_an_address_of_another_host():
    check_one_message(run(HTTPD, "--listen", "192.0.2.1:0"), 1, "192.0.2.1", "this host has")


def test_a_forbidden_cpu():
    check_one_message(run(HTTPD, "--cpus", f"{CPUS[0]},1023"), 1, "CPU 1023", "--cpus")


@pytest.mark.parametrize("call", ["io_uring_setup", "io_uring_enter", "io_uring_register"])
@pytest.mark.parametrize("error", [errno.EPERM, errno.ENOSYS])
def test_where_io_uring_is_blocked(call, error):
    blocked = [PROGRAMS / "deny", call, str(error), HTTPD, *ANY_PORT]
    check_one_message(run(*blocked, "--driver", "io_uring"), 1, "cannot use io_uring", "seccomp")
    with Program(blocked) as server:
        assert server.line(msg="ready")["driver"] == "epoll"
        assert server.log().count("cannot use io_uring") == 1
        with socket.create_connection(("127.0.0.1", port_of(server)), 20) as client:
            assert get(client, "/plaintext") == "Hello, World!"


@pytest.mark.parametrize("driver", ["epoll", "dpdk"])
@pytest.mark.alone
def test_hugepages_are_used_if_there_are_enough(driver):
    need("root", driver)
    command = [HTTPD, *ANY_PORT, "--cpus", str(CPUS[0]),
               *(NULL_DEVICE if driver == "dpdk" else ["--driver", driver])]
    for free, used in ((2, "off"), (40, "on")):
        with rigs.free_hugepages(free):
            with Program(command) as server:
                assert server.line(msg="ready")["hugepages"] == used
                server.stop()
            if used == "off":
                check_one_message(run(*command, "--hugepages", "on"), 1, "hugepages",
                                  "vm.nr_hugepages")


@pytest.mark.parametrize("device, fix", [("ffff:ff:1f.7", "vfio-pci"),
                                         ("net_nonsense0", "driver is installed"),
                                         ("net_af_packet0,iface=absent0", "arguments")])
def test_a_dpdk_device_that_cannot_be_opened(device, fix):
    need("dpdk")
    check_one_message(run(HTTPD, *DPDK, "--device", device), 1, device, fix)


def test_a_dpdk_device_without_the_privilege_for_it():
    need("dpdk")
    done = run(*WITHOUT_PRIVILEGES, HTTPD, *DPDK, "--device", "net_af_packet0,iface=lo")
    check_one_message(done, 1, "AF_PACKET", "this user may open it")


def test_dpdk_leaves_the_callers_affinity_alone():
    need("dpdk", "two CPUs")
    with Program([PROGRAMS / "scenario", "order", *NULL_DEVICE, "--cpus", str(CPUS[0])]) as program:
        program.line(msg="ready")
        program.stop()  # its exit status says whether the affinity changed


def test_only_the_dpdk_module_links_dpdk():
    assert "librte" not in run("ldd", HTTPD).stdout


def test_every_counter_is_in_the_docs():
    counters = re.findall(r"^ +X\((\w+)\)", (ROOT / "src/os/counters.h").read_text(), re.M)
    page = "".join(path.read_text() for path in ROOT.glob("docs/*/*.md"))
    assert counters and [name for name in counters if f"`{name}`" not in page] == []
