library_sources += files(
  'backends.c',
  'conn_pool.c',
  'handles.c',
  'upstream.c',
)
