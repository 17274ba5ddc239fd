bench_sources = files(
  'clients.c',
  'command_line.c',
  'conns.c',
  'echo.c',
  'histogram.c',
  'hold.c',
  'http.c',
  'http_mix.c',
  'http_reply.c',
  'http_request.c',
  'kv.c',
  'live.c',
  'main.c',
  'packets.c',
  'packets_receive.c',
  'packets_report.c',
  'packets_run.c',
  'packets_send.c',
  'pattern.c',
  'report.c',
  'shard.c',
  'tally.c',
  'team.c',
  'udp.c',
  'ws.c',
)
bench_dependencies = []
if nghttp2.found()
  bench_sources += files('http2.c', 'http2_encode.c', 'http2_receive.c', 'http2_send.c')
  bench_dependencies += nghttp2
endif
