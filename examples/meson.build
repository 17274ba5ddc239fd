examples = {
  'chat-example': 'chat.c',
  'feed-example': 'feed.c',
  'grpc-example': 'grpc.c',
  'middleware-example': 'middleware.c',
  'minimal': 'minimal.c',
  'routes-example': 'routes.c',
  'sim-example': 'sim.c',
  'weft-fetch': 'fetch.c',
  'weft-gateway': 'gateway.c',
}
foreach name, source : examples
  executable(name, source, dependencies: weft_dep)
endforeach
executable('curl-example', 'curl.c', dependencies: [weft_dep, dependency('libcurl', required: false, disabler: true)])
executable('postgres-example', 'postgres.c', dependencies: [weft_dep, dependency('libpq', required: false, disabler: true, include_type: 'system')])
