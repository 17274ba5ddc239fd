library_sources += files(
  'hash.c',
  'spin_lock.c',
  'timer.c',
)
