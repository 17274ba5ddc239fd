# tests/system/test_unit_io.py runs the cmocka programs, and test_{files,unit_log,names}.py the others.
foreach name : ['file', 'file_send', 'names', 'poll']
  executable('test_' + name, 'test_' + name + '.c', link_whole: in_runtime, dependencies: unit)
endforeach
foreach name : ['io_peer', 'log_peer']
  executable(name, name + '.c', dependencies: weft_dep)
endforeach
