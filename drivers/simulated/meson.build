library_sources += files(
  'device.c',
  'headers.c',
  'network.c',
)
