# tests/system/test_unit.py runs the cmocka programs, each with the drivers that it is for.
cmocka = dependency('cmocka', required: get_option('tests'))
seccomp = dependency('libseccomp', required: get_option('tests'))
if not cmocka.found() or not seccomp.found()
  subdir_done()
endif

unit_tests = {
  'timer': [],
  'queue': [],
  'text': [],
  'http_parser': [],
  'owner': [],
  'sim': [],
  'sim_multicast': [],
  'scheduling': [],
  'histogram': '../bench/histogram.c',
  'ip': 'unit/host.c',
  'tcp': ['unit/host.c', 'unit/script.c'],
  'tcp_receive': ['unit/host.c', 'unit/script.c'],
  'tcp_send': ['unit/host.c', 'unit/script.c'],
  'tcp_loss': ['unit/host.c', 'unit/script.c'],
  'tcp_defence': ['unit/host.c', 'unit/script.c'],
  'congestion': [],
  'scoreboard': [],
  'ipv6': 'unit/host.c',
  'fragments': 'unit/host.c',
  'multicast': ['unit/host.c', 'unit/member.c', 'unit/querier.c'],
  'reporter': ['unit/host.c', 'unit/member.c', 'unit/querier.c'],
  'tcp_transfer': 'unit/host.c',
  'fiber': 'unit/in_runtime.c',
  'reactor': 'unit/in_runtime.c',
  'chan': 'unit/in_runtime.c',
  'sync': 'unit/in_runtime.c',
  'continuation': 'unit/in_runtime.c',
  'colour': 'unit/in_runtime.c',
  'conn': 'unit/in_runtime.c',
  'server': 'unit/in_runtime.c',
  'udp': 'unit/in_runtime.c',
}
foreach name, support : unit_tests
  executable('test_' + name, 'unit/test_' + name + '.c', support,
    include_directories: private_includes,
    link_with: internal,
    dependencies: [cmocka, libm])
endforeach
subdir('unit/tls')

if have_xdp
  executable('test_claim', 'unit/test_claim.c', skeletons,
    include_directories: private_includes,
    link_with: internal,
    dependencies: [cmocka, libbpf])
  executable('test_refill', 'unit/test_refill.c',
    include_directories: private_includes,
    link_with: internal,
    dependencies: cmocka)
endif

foreach name : ['conformance_peer', 'frames_calls', 'inspected', 'misuse', 'phases', 'multicast_peer', 'scenario', 'sim_death']
  executable(name, 'programs' / name + '.c', dependencies: weft_dep)
endforeach
# `./dev fuzz` builds it with clang. This tells the linter how to read it.
static_library('fuzz', 'fuzz/frames.c', include_directories: private_includes, build_by_default: false)
executable('failing_start', 'programs/failing_start.c', dependencies: [weft_dep, seccomp, dependency('threads')])
shared_module('many_cpus', 'programs/many_cpus.c')
executable('deny', 'programs/deny.c', include_directories: private_includes, dependencies: seccomp)

metered = ['malloc', 'calloc', 'aligned_alloc', 'realloc', 'reallocarray', 'free', 'mmap64', 'munmap']
foreach name, source : {'sim_seeds': 'programs/sim_seeds.c', 'test_sim_tcp': 'unit/test_sim_tcp.c'}
  executable(name, source, 'unit/heap_meter.c',
    include_directories: private_includes,
    link_with: internal,
    link_args: '-Wl,--wrap=' + ',--wrap='.join(metered),
    dependencies: [cmocka, libm])
endforeach
subdir('unit/client')

subdir('unit/io')
subdir('unit/kv')
subdir('unit/http')
subdir('unit/pool')
subdir('unit/admin')
subdir('unit/takeover')
