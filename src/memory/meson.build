library_sources += files(
  'budget.c',
  'buffer.c',
  'slab.c',
)
