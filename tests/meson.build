# tests/system/test_unit.py runs the cmocka programs, each with the drivers that it is for.
cmocka = dependency('cmocka', required: get_option('tests'))
seccomp = dependency('libseccomp', required: get_option('tests'))
if not cmocka.found() or not seccomp.found()
  subdir_done()
endif

unit = declare_dependency(include_directories: private_includes, link_with: internal, dependencies: [cmocka, libm])

# Libraries, so that each is compiled and linted once.
in_runtime = static_library('in-runtime', 'unit/in_runtime.c', dependencies: unit)
on_host = static_library('on-host', 'unit/host.c', dependencies: unit)
scripted = static_library('scripted', 'unit/script.c', dependencies: unit)
member = static_library('member', 'unit/member.c', 'unit/querier.c', dependencies: unit)

foreach group : [
  [[], ['timer', 'queue', 'text', 'http_parser', 'owner', 'sim', 'sim_multicast', 'sim_memory', 'scheduling', 'congestion', 'scoreboard']],
  [on_host, ['ip', 'ipv6', 'neighbor', 'fragments', 'tcp_transfer']],
  [[on_host, member], ['multicast', 'reporter']],
  [[on_host, scripted], ['tcp', 'tcp_receive', 'tcp_send', 'tcp_loss', 'tcp_reordering', 'tcp_defence']],
  [in_runtime, ['fiber', 'reactor', 'chan', 'sync', 'continuation', 'colour', 'conn', 'server', 'udp', 'cancel']],
]
  foreach name : group[1]
    executable('test_' + name, 'unit/test_' + name + '.c', link_whole: group[0], dependencies: unit)
  endforeach
endforeach
executable('test_histogram', 'unit/test_histogram.c', '../programs/bench/histogram.c', dependencies: unit)
executable('test_lacp', 'unit/test_lacp.c', '../drivers/dpdk/lacp.c', dependencies: unit)
subdir('unit/tls')

if have_xdp
  executable('test_claim', 'unit/test_claim.c', skeletons, dependencies: [unit, libbpf])
  executable('test_refill', 'unit/test_refill.c', dependencies: unit)
  executable('test_health', 'unit/test_health.c', dependencies: unit)
endif

foreach name : ['application', 'conformance_peer', 'frames_calls', 'inspected', 'misuse', 'phases', 'multicast_peer', 'scenario', 'sim_death']
  executable(name, 'programs' / name + '.c', dependencies: weft_dep)
endforeach
# `./dev fuzz` builds it with clang. This tells the linter how to read it.
static_library('fuzz', 'fuzz/frames.c', include_directories: private_includes, build_by_default: false)
executable('failing_start', 'programs/failing_start.c', dependencies: [weft_dep, seccomp, dependency('threads')])
shared_module('many_cpus', 'programs/many_cpus.c')
if dpdk.found()
  shared_module('faulty_queue', 'programs/faulty_queue.c', dependencies: dpdk)
endif
executable('deny', 'programs/deny.c', include_directories: private_includes, dependencies: seccomp)

metered = ['malloc', 'calloc', 'aligned_alloc', 'realloc', 'reallocarray', 'free', 'mmap64', 'munmap']
foreach name, source : {'sim_seeds': 'programs/sim_seeds.c', 'test_sim_tcp': 'unit/test_sim_tcp.c'}
  executable(name, source, 'unit/heap_meter.c',
    link_args: '-Wl,--wrap=' + ',--wrap='.join(metered),
    dependencies: unit)
endforeach
subdir('unit/client')
subdir('unit/dpdk')

subdir('unit/io')
subdir('unit/kv')
subdir('unit/http')
subdir('unit/pool')
subdir('unit/admin')
subdir('unit/takeover')
