library_sources += files(
  'access_log.c',
  'exchange.c',
  'framing.c',
  'parser.c',
  'reply.c',
  'request_body.c',
  'router.c',
  'router_build.c',
  'server.c',
  'syntax.c',
  'target.c',
  'upgrade.c',
)
