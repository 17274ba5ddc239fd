library_sources += files(
  'claims.c',
  'device.c',
  'follower.c',
  'groups.c',
  'handover.c',
  'inherited_rings.c',
  'netlink.c',
  'netlink_message.c',
  'program.c',
  'raw.c',
  'rings.c',
  'sockets.c',
)
subdir('host')
