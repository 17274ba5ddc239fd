# tests/system/test_unit_admin.py runs these.
foreach name : ['filter', 'flow_walk', 'metric', 'top']
  executable('test_' + name, 'test_' + name + '.c',
    name == 'top' ? ['../../../programs/weft/top_reading.c', '../../../programs/weft/top_text.c'] : [],
    include_directories: include_directories('..'),
    dependencies: [unit, dependency('libpcap')])
endforeach
executable('metered', 'metered.c', dependencies: weft_dep)
