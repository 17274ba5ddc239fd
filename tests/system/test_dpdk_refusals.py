"""A DPDK device that will not take some frames."""

import re

from support import BUILD, PROGRAMS, check_echo, need, run
from vhost import virtio_rig
from watched import WEFT

REFUSING_DEVICE = PROGRAMS / "librefusing_device.so"


def test_frames_that_the_device_will_not_segment_are_counted_and_sent_again(tmp_path, monkeypatch):
    need("dpdk", "root")
    with virtio_rig(tmp_path / "vhost") as (rig, _):
        with monkeypatch.context() as patch:
            patch.setenv("LD_PRELOAD", str(REFUSING_DEVICE))
            _, address = rig.serve(BUILD / "weft-echo")
        check_echo(rig.connect(address), 1 << 20)
        metrics = run(WEFT, "metrics").stdout
        # A retransmission that has the same headers as the last refused frame is refused too.
        assert int(re.search(r'drops_total{reason="send_errors"} (\d+)', metrics)[1]) >= 3
