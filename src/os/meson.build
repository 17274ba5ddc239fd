library_sources += files(
  'abi.c',
  'cgroup.c',
  'clock.c',
  'counters.c',
  'date.c',
  'log.c',
  'log_output.c',
  'monitor.c',
  'pages.c',
  'runtime_dir.c',
  'thread.c',
  'topology.c',
)
