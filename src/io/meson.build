library_sources += files(
  'directory_share.c',
  'file.c',
  'file_call.c',
  'file_open.c',
  'file_send.c',
)
