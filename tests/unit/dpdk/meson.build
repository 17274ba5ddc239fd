if not dpdk.found()
  subdir_done()
endif

# tests/system/test_dpdk_refusals.py preloads it.
shared_module('refusing_device', 'refusing_device.c', dependencies: dpdk)

# tests/system/model_nic.py preloads it.
shared_library('model_nic',
  'model/faults.c',
  'model/filter.c',
  'model/flow.c',
  'model/hardware.c',
  'model/headers.c',
  'model/offloads.c',
  'model/port.c',
  'model/profiles.c',
  'model/receive.c',
  'model/rss.c',
  'model/transmit.c',
  # Its own names must not hide, or be hidden by, the program's.
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'model/exports.map',
  link_depends: 'model/exports.map',
  dependencies: [dpdk, dependency('threads')])
