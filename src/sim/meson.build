library_sources += files(
  'host.c',
  'machine.c',
  'seed.c',
  'sim.c',
)
