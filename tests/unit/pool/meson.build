# tests/system/test_unit_pool.py runs these.
in_pool = static_library('in-pool', 'in_pool.c', dependencies: unit)
foreach name : ['offload', 'stealing', 'leader', 'affinity', 'stress', 'shutdown', 'pool_sim']
  executable('test_' + name, 'test_' + name + '.c', link_whole: [in_pool, in_runtime], dependencies: unit)
endforeach
