# tests/system/test_unit_io.py runs these.
foreach name : ['file', 'file_send', 'poll']
  executable('test_' + name, 'test_' + name + '.c', '../in_runtime.c',
    include_directories: private_includes,
    link_with: internal,
    dependencies: [cmocka, libm])
endforeach
