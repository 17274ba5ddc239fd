library_sources += files(
  'admin.c',
  'capture.c',
  'connections.c',
  'exposition.c',
  'listener.c',
  'metric.c',
  'metric_new.c',
  'pages.c',
  'request.c',
  'reserve.c',
  'runtime_metrics.c',
)
