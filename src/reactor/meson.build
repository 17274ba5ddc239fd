library_sources += files(
  'call.c',
  'chan.c',
  'colour.c',
  'local.c',
  'mailbox.c',
  'reactor.c',
  'timeouts.c',
)
