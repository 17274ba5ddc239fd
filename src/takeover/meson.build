library_sources += files(
  'loan.c',
  'offer.c',
  'predecessor.c',
  'successor.c',
)
