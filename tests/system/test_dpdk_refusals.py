"""A DPDK device that will not take some frames."""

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
        assert 'weft_device_drops_total{reason="send_errors"} 3\n' in metrics
