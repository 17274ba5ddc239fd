library_sources += files(
  'backends.c',
  'client.c',
  'conn_pool.c',
  'fetch_receive.c',
  'fetch_send.c',
  'forward.c',
  'request.c',
  'upstream.c',
  'url.c',
)
