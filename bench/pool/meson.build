# The programs of tools/bench_pool.py.
executable('pool-costs', 'costs.c', '../../programs/bench/histogram.c', include_directories: private_includes, dependencies: weft_dep)
executable('dispatch-server', 'dispatch_server.c', dependencies: [weft_dep, dependency('threads')])
executable('libuv-work', '../peers/libuv_work.c', dependencies: dependency('libuv', required: false, disabler: true))
