library_sources += files(
  'file.c',
  'file_call.c',
  'file_open.c',
  'file_send.c',
  'poll.c',
)
