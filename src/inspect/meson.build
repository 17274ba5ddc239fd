library_sources += files(
  'dump.c',
  'snapshot.c',
  'stall.c',
  'unwinder.c',
  'visit.c',
)
