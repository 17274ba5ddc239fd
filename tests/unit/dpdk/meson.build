# tests/system/test_dpdk_refusals.py preloads it.
if dpdk.found()
  shared_module('refusing_device', 'refusing_device.c', dependencies: dpdk)
endif
