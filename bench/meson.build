libuv = dependency('libuv', required: false, disabler: true)
threads = dependency('threads')

executable('bare-loop', 'peers/bare_loop.c', dependencies: liburing)
executable('peer-libuv', 'peers/libuv.c', dependencies: libuv)
executable('libuv-work', 'peers/libuv_work.c', dependencies: libuv)

executable('udp-flow', 'micro/udp/flow.c', dependencies: weft_dep)
executable('broadcast', 'micro/broadcast/broadcast.c', dependencies: weft_dep)
executable('fetch-load', 'micro/client/fetch_load.c', dependencies: weft_dep)
executable('fiber-costs', 'micro/fibers/costs.c', dependencies: weft_dep)
executable('busy-server', 'micro/fibers/busy_server.c', dependencies: weft_dep)
executable('growth',
  'micro/growth/connections.c',
  'micro/growth/datagrams.c',
  'micro/growth/http.c',
  'micro/growth/inspection.c',
  'micro/growth/main.c',
  'micro/growth/work.c',
  dependencies: weft_dep)
executable('reads-weft', 'micro/io/reads_weft.c', dependencies: weft_dep)
executable('reads-libuv', 'micro/io/reads_libuv.c', dependencies: libuv)
executable('pool-costs', 'micro/pool/costs.c', '../programs/bench/histogram.c',
  include_directories: private_includes,
  dependencies: weft_dep)
executable('dispatch-server', 'micro/pool/dispatch_server.c', dependencies: [weft_dep, threads])
executable('stream-linux', 'micro/stream/linux.c', 'micro/stream/transfer.c', dependencies: threads)
executable('stream-weft', 'micro/stream/weft.c', 'micro/stream/transfer.c', dependencies: weft_dep)
executable('stream-delay', 'micro/stream/delay.c', 'micro/stream/transfer.c')
