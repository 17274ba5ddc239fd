subdir('dpdk')
subdir('epoll')
subdir('kernel')
subdir('sim')
subdir('uring')
if have_xdp
  subdir('xdp')
endif
