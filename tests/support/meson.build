in_runtime = static_library('in-runtime', 'in_runtime.c', dependencies: unit)

metered_calls = ['malloc', 'calloc', 'aligned_alloc', 'realloc', 'reallocarray', 'free', 'mmap64', 'munmap']
heap_meter = declare_dependency(
  link_whole: static_library('heap-meter', 'heap_meter.c', dependencies: unit),
  link_args: '-Wl,--wrap=' + ',--wrap='.join(metered_calls))

# The programs that tests/system runs, and the libraries that it preloads.
foreach name : [
  'application',
  'conformance_peer',
  'every_struct',
  'feed_peer',
  'forwarder',
  'frames_calls',
  'inspected',
  'io_peer',
  'log_peer',
  'metered',
  'misuse',
  'multicast_peer',
  'options_peer',
  'phases',
  'scenario',
  'sim_death',
  'tls_peer',
  'ws_client',
]
  executable(name, 'programs' / name + '.c', dependencies: weft_dep)
endforeach
executable('deny', 'programs/deny.c', include_directories: private_includes, dependencies: seccomp)
executable('embedded', 'programs/embedded.c', dependencies: [weft_dep, threads])
executable('failing_start', 'programs/failing_start.c', dependencies: [weft_dep, seccomp, threads])
executable('generation', 'programs/generation.c', include_directories: private_includes, link_with: internal)
executable('sim_seeds', 'programs/sim_seeds.c', dependencies: [unit, heap_meter])
shared_module('many_cpus', 'programs/many_cpus.c')

if not dpdk.found()
  subdir_done()
endif

shared_module('faulty_queue', 'programs/faulty_queue.c', dependencies: dpdk)
shared_module('refusing_device', 'programs/refusing_device.c', dependencies: dpdk)
shared_library('model_nic',
  'model_nic/faults.c',
  'model_nic/filter.c',
  'model_nic/flow.c',
  'model_nic/hardware.c',
  'model_nic/headers.c',
  'model_nic/offloads.c',
  'model_nic/port.c',
  'model_nic/profiles.c',
  'model_nic/receive.c',
  'model_nic/rss.c',
  'model_nic/transmit.c',
  # Its own names must not hide, or be hidden by, the program's.
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'model_nic/exports.map',
  link_depends: 'model_nic/exports.map',
  dependencies: [dpdk, threads])
