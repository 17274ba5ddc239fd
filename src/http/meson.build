library_sources += files(
  'body.c',
  'framing.c',
  'parser.c',
  'reply.c',
  'server.c',
  'syntax.c',
)
