library_sources += files(
  'file.c',
  'file_call.c',
  'file_open.c',
  'file_send.c',
  'poll.c',
  '../base/log_output.c',
  '../net/connect.c',
  '../net/lookup.c',
  '../net/resolve.c',
  '../../drivers/uring/uring_file.c',
)
