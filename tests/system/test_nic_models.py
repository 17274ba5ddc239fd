"""What must work on every model NIC: the conformance suite, the servers, and flow ownership."""

import random

import pytest

from model_nic import BOTH_FAMILIES, ECHO, PROFILES, check_few_handoffs, model_rig
from support import HTTPD, PROGRAMS, check_datagrams, check_echo, check_http_echo, get
from test_conformance import test_conformance  # noqa: F401
from test_ownership import PROXY, start_on_peer

# Whether the device segments TCP over IPv4 and over IPv6, where it does not do both.
SEGMENTS = {"ena": [True, False], "ena-old": [False, False], "mana": [False, False]}


@pytest.fixture(scope="module", params=PROFILES)
def peer(request):
    """For test_conformance. Every other profile has it over IPv6."""
    with model_rig(request.param, ipv6=PROFILES.index(request.param) % 2 == 1) as rig:
        server, address = rig.serve(PROGRAMS / "conformance_peer")
        yield rig, server, address
        rig.check_frames()
        rig.check_path(server.stop())


@pytest.mark.parametrize("profile", PROFILES)
def test_httpd_serves_both_families(profile):
    with model_rig(profile) as rig:
        server = rig.start(HTTPD, "--listen", ":80")
        for ip in BOTH_FAMILIES:
            with rig.connect((ip, 80)) as client:
                # Around the sizes at which a send needs another mbuf, up to the most.
                for size in (0, 1, 1447, 1448, 1449, 32_768, 61_440, 61_441, 65_535, 1 << 20):
                    check_http_echo(client, random.Random(size).randbytes(size))
        rig.check_frames()
        rig.check_path(server.stop())


@pytest.mark.parametrize("profile", PROFILES)
def test_echo_serves_both_families_and_leaves_segmentation_to_a_device_that_has_it(profile):
    with model_rig(profile) as rig:
        server = rig.start(ECHO, "--listen", ":7000")
        segmented = []
        for ip in BOTH_FAMILIES:
            check_echo(rig.connect((ip, 7000)), 2 << 20)
            check_datagrams(rig, (ip, 7000))
            segmented.append(rig.check_frames()["segmented"] - sum(segmented))
        rig.check_path(server.stop())
    assert [count > 0 for count in segmented] == SEGMENTS.get(profile, [True, True])


@pytest.mark.parametrize("profile", [name for name in PROFILES if name != "mana"])
def test_jumbo_frames(profile):
    """gve chains these, since it uses at most 4,096 bytes of an mbuf."""
    with model_rig(profile, mtu=8896) as rig:
        server = rig.start(ECHO, "--listen", ":7000")
        for ip in BOTH_FAMILIES:
            check_datagrams(rig, (ip, 7000), 8896)
            check_echo(rig.connect((ip, 7000)), 1 << 20)
        rig.check_frames()
        rig.check_path(server.stop())


@pytest.mark.parametrize("profile, kind", [*((name, "toeplitz") for name in PROFILES),
                                           ("mlx5", "symmetric"), ("ena", "reversed")])
def test_flows_are_owned_where_they_arrive(profile, kind):
    with model_rig(profile, hash=kind) as rig:
        server = rig.start(HTTPD, "--listen", ":80")
        check_few_handoffs(rig, server)


def test_new_flows_are_owned_where_they_arrive_after_the_key_changes():
    with model_rig("ice") as rig:
        server = rig.start(HTTPD, "--listen", ":80")
        rig.tell_model("change-key")
        check_few_handoffs(rig, server)


@pytest.mark.parametrize("profile", ["ice", "mlx5", "gve", "mana"])
def test_the_replies_to_outgoing_connections_arrive_at_their_owner(profile):
    """Weft has to predict the hash for these, so it has to know the key."""
    with model_rig(profile) as rig:
        proxy, address = rig.serve(PROXY, "--upstream", start_on_peer(rig, HTTPD))
        for _ in range(25):
            with rig.connect(address) as client:
                for _ in range(20):
                    get(client, "/plaintext")
        counters = proxy.stop()
    assert counters.get("handoffs", 0) < counters["frames_received"] / 100
