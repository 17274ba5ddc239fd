library_sources += files(
  'uring.c',
  'uring_conn.c',
  'uring_file.c',
  'uring_port.c',
  'uring_zero_copy.c',
)
