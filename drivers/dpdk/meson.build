dpdk_sources = files(
  'af_packet.c',
  'device.c',
  'eal.c',
  'gate.c',
  'groups.c',
  'queue.c',
  'state.c',
)
