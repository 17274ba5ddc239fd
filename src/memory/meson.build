library_sources += files(
  'budget.c',
  'buffer.c',
  'shared.c',
  'slab.c',
)
