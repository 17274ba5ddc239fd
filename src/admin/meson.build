library_sources += files(
  'admin.c',
  'capture.c',
  'connections.c',
  'door.c',
  'exposition.c',
  'guest.c',
  'metric.c',
  'metric_new.c',
  'pages.c',
  'reserve.c',
  'runtime_metrics.c',
)
