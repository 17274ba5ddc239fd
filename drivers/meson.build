library_sources += files(
  'kernel/accept.c',
  'kernel/bind.c',
  'kernel/kernel.c',
  'kernel/multicast.c',
  'kernel/port.c',
  'kernel/socket.c',
  'kernel/steering.c',
  'kernel/steering_cbpf.c',
  'kernel/udp.c',
  'epoll/epoll.c',
  'sim/device.c',
  'sim/headers.c',
  'sim/network.c',
  'uring/uring.c',
  'uring/uring_conn.c',
  'uring/uring_file.c',
  'uring/uring_port.c',
)
if have_ebpf
  library_sources += [files('kernel/steering_ebpf.c'), skeletons]
endif

if have_xdp
  library_sources += files(
    'xdp/claims.c',
    'xdp/device.c',
    'xdp/follower.c',
    'xdp/groups.c',
    'xdp/handover.c',
    'xdp/inherited_rings.c',
    'xdp/netlink.c',
    'xdp/program.c',
    'xdp/raw.c',
    'xdp/rings.c',
    'xdp/sockets.c',
  )
endif

dpdk_sources = files('dpdk/af_packet.c', 'dpdk/device.c', 'dpdk/eal.c', 'dpdk/gate.c', 'dpdk/groups.c',
  'dpdk/queue.c', 'dpdk/state.c')
