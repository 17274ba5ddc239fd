library_sources += files(
  'config.c',
  'context.c',
  'files.c',
  'handshake.c',
  'handshake_queue.c',
  'names.c',
  'records.c',
  'resumption.c',
  'serve.c',
  'session.c',
)
