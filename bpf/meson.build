libbpf = dependency('libbpf', version: '>= 1.1', required: get_option('ebpf'))
clang = find_program('clang', native: true, required: get_option('ebpf'))
bpftool = find_program('bpftool', dirs: '/usr/sbin', native: true, required: get_option('ebpf'))
have_ebpf = libbpf.found() and clang.found() and bpftool.found()

skeletons = []
if have_ebpf
  # The BPF target has no system directory of its own, and the kernel's headers need asm/ from one.
  multiarch = run_command(cc.cmd_array(), '-print-multiarch', check: true).stdout().strip()
  foreach name : ['claim', 'steering']
    object = custom_target(name + '.bpf.o',
      input: name + '.bpf.c',
      output: name + '.bpf.o',
      depfile: name + '.bpf.d',
      command: [clang, '-target', 'bpf', '-O2', '-g', '-Wall', get_option('werror') ? '-Werror' : [],
                '-idirafter', '/usr/include' / multiarch,
                '-idirafter', libbpf.get_variable(pkgconfig: 'includedir'),
                '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'])
    skeletons += custom_target(name + '.skel.h',
      input: object,
      output: name + '.skel.h',
      command: [bpftool, 'gen', 'skeleton', '@INPUT@'],
      capture: true)
  endforeach
endif
