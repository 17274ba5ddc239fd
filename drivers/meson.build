library_sources += files(
  'kernel/accept.c',
  'kernel/bind.c',
  'kernel/kernel.c',
  'kernel/socket.c',
  'kernel/steering.c',
  'kernel/steering_cbpf.c',
  'kernel/udp.c',
  'epoll/epoll.c',
  'uring/uring.c',
  'uring/uring_conn.c',
  'uring/uring_port.c',
)
if have_ebpf
  library_sources += [files('kernel/steering_ebpf.c'), skeletons]
endif

dpdk_sources = files('dpdk/device.c', 'dpdk/eal.c', 'dpdk/queue.c')
