library_sources += files(
  'body.c',
  'parser.c',
  'reply.c',
  'server.c',
)
