# The HTTP server.
dialogue = static_library('dialogue', 'dialogue.c', dependencies: unit)
foreach name : ['http_router', 'http_selection', 'http_server']
  executable('test_' + name, 'test_' + name + '.c', link_whole: [dialogue, in_runtime], dependencies: unit)
endforeach
