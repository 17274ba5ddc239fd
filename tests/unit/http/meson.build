# The HTTP server.
foreach name : ['http_router', 'http_selection', 'http_server']
  executable('test_' + name, 'test_' + name + '.c', 'dialogue.c', '../in_runtime.c',
    include_directories: private_includes,
    link_with: internal,
    dependencies: [cmocka, libm])
endforeach
