library_sources += files(
  'accept.c',
  'bind.c',
  'connect.c',
  'kernel.c',
  'multicast.c',
  'port.c',
  'port_sharing.c',
  'socket.c',
  'socket_options.c',
  'steering.c',
  'steering_cbpf.c',
  'tcp_info.c',
  'udp.c',
)
if have_ebpf
  library_sources += [files('steering_ebpf.c'), skeletons]
endif
