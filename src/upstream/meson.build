library_sources += files(
  'backends.c',
  'conn_pool.c',
  'upstream.c',
)
