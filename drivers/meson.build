subdir('dpdk')
subdir('epoll')
subdir('kernel')
subdir('simulated')
subdir('uring')
if have_xdp
  subdir('xdp')
endif
