library_sources += files(
  'epoll.c',
)
