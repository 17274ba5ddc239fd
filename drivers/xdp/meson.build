library_sources += files(
  'claims.c',
  'device.c',
  'follower.c',
  'groups.c',
  'handover.c',
  'inherited_rings.c',
  'netlink.c',
  'program.c',
  'raw.c',
  'rings.c',
  'sockets.c',
)
