# tests/system/test_unit_io.py runs the cmocka programs, and test_{files,log,names}.py the others.
foreach name : ['file', 'file_send', 'names', 'poll']
  executable('test_' + name, 'test_' + name + '.c', '../in_runtime.c',
    include_directories: private_includes,
    link_with: internal,
    dependencies: [cmocka, libm])
endforeach
foreach name : ['io_peer', 'log_peer']
  executable(name, name + '.c', dependencies: weft_dep)
endforeach
