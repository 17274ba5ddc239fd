# tests/system/test_unit_pool.py runs these.
foreach name : ['offload', 'stealing', 'leader', 'affinity', 'stress', 'shutdown', 'pool_sim']
  executable('test_' + name, 'test_' + name + '.c', 'in_pool.c', '../in_runtime.c',
    include_directories: private_includes,
    link_with: internal,
    dependencies: [cmocka, libm])
endforeach
