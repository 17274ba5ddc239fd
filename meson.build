project('weft', 'c',
  version: '0.2.0',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=release', 'debug=true'])

cc = meson.get_compiler('c')

# Without probing, one large frame could step over a fiber's guard. Programs need it too.
fiber_flags = ['-fstack-clash-protection']

add_project_arguments(
  '-D_GNU_SOURCE',
  fiber_flags,
  '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wwrite-strings', '-Wformat=2', '-Wundef',
  '-Wno-unused-parameter', # callbacks have fixed signatures
  '-Wno-missing-field-initializers',
  '-Wno-format-nonliteral',
  # A wait's record is on the stack, and GCC cannot see that waking takes it out of its queue.
  cc.get_supported_arguments('-Wno-dangling-pointer'),
  # Packing fields into vectors, and `rep movs` for short copies, both stall on recent stores.
  cc.get_supported_arguments('-fno-tree-slp-vectorize', '-mstringop-strategy=libcall'),
  # Without it, a prefetch for writing fetches a shared line, and the write misses all the same.
  cc.get_supported_arguments('-mprfchw'),
  language: 'c')

# The shared library is optimised at link time. Its objects also hold plain code, which the tests,
# the static library and the weft commands link, since optimising each of those again would take minutes.
lto_flags = ['-flto=auto', '-ffat-lto-objects']
if get_option('optimization') in ['2', '3'] and not get_option('b_lto') and cc.has_multi_arguments(lto_flags)
  add_project_link_arguments('-fno-lto', language: ['c', 'cpp'])
else
  lto_flags = []
endif

public_includes = include_directories('include')
private_includes = include_directories('.', 'include', 'src', 'drivers', 'bpf', 'programs')

liburing = dependency('liburing', version: '>= 2.3')
libdw = dependency('libdw')
libsystemd = dependency('libsystemd')
openssl = dependency('openssl', version: '>= 3.0')
# It exists only for x86-64, and has no pkg-config file.
ipsec_mb = cc.find_library('IPSec_MB', has_headers: 'intel-ipsec-mb.h',
  required: host_machine.cpu_family() == 'x86_64' ? get_option('ipsec_mb') : false)
dpdk = dependency('libdpdk', version: '>= 22.11', required: get_option('dpdk'), include_type: 'system')
jansson = dependency('jansson', required: get_option('dpdk')) # for a pod's network status, and weft-bench compare
libxdp = dependency('libxdp', version: '>= 1.3', required: get_option('xdp'))
libmnl = dependency('libmnl', required: get_option('xdp'))
nghttp2 = dependency('libnghttp2', version: '>= 1.52', required: get_option('http2'))
zlib = dependency('zlib', required: get_option('zlib'))
subdir('bpf')
have_xdp = get_option('xdp').require(have_ebpf).allowed() and libxdp.found() and libmnl.found()

dpdk_module_name = 'weft-dpdk-' + meson.project_version()
preload_name = 'weft-preload-' + meson.project_version()
config = configuration_data()
config.set_quoted('DPDK_MODULE_NAME', 'lib' + dpdk_module_name + '.so')
config.set_quoted('PRELOAD_NAME', 'lib' + preload_name + '.so')
config.set_quoted('LIBRARY_DIRECTORY', get_option('prefix') / get_option('libdir'))
config.set10('HAVE_EBPF', have_ebpf)
config.set10('HAVE_IPSEC_MB', ipsec_mb.found())
config.set10('HAVE_JANSSON', jansson.found())
config.set10('HAVE_NGHTTP2', nghttp2.found())
config.set10('HAVE_XDP', have_xdp)
config.set10('HAVE_ZLIB', zlib.found())
configure_file(output: 'config.h', configuration: config)

subdir('src')
subdir('drivers')

libraries = [liburing, libdw, libsystemd, openssl, jansson.found() ? jansson : [],
  nghttp2.found() ? nghttp2 : [], zlib.found() ? zlib : [],
  have_ebpf ? libbpf : [], have_xdp ? [libxdp, libmnl] : []]
libm = cc.find_library('m')
library_dependencies = [libraries, libm, ipsec_mb, dependency('threads')]

# Tests link this one, to reach what is not exported.
internal = static_library('weft-internal', library_sources,
  include_directories: private_includes,
  c_args: ['-fno-semantic-interposition', '-fno-plt', lto_flags],
  dependencies: library_dependencies,
  gnu_symbol_visibility: 'hidden',
  pic: true)

# In /usr the loader needs no help, and packagers forbid it.
in_system_path = get_option('prefix') == '/usr'
program_rpath = in_system_path ? '' : get_option('prefix') / get_option('libdir')

# The DPDK module is found by the run path.
libweft = shared_library('weft',
  link_whole: internal,
  link_args: [lto_flags, '-Wl,-Bsymbolic-functions',
    '-Wl,--version-script=' + meson.current_source_dir() / 'abi/libweft.map'],
  link_depends: 'abi/libweft.map',
  dependencies: library_dependencies,
  version: '1.0.0', # see docs/reference/compatibility.md
  build_rpath: '$ORIGIN',
  install_rpath: in_system_path ? '' : '$ORIGIN',
  install: true)

if dpdk.found()
  dpdk_module = shared_library(dpdk_module_name, dpdk_sources,
    include_directories: private_includes,
    dependencies: dpdk,
    gnu_symbol_visibility: 'hidden',
    install: true)
endif

install_data('tools/weft_gdb.py', install_dir: get_option('datadir') / 'weft')
install_subdir('include/weft', install_dir: get_option('includedir'))

import('pkgconfig').generate(libweft,
  description: 'A networking runtime: fibers on per-core reactors, over io_uring, epoll, AF_XDP or DPDK',
  extra_cflags: fiber_flags,
  requires_private: libraries,
  libraries_private: [libm, ipsec_mb.found() ? ipsec_mb : []],
  libraries: in_system_path ? [] : '-Wl,-rpath,${libdir}')

weft_dep = declare_dependency(link_with: libweft, include_directories: public_includes, compile_args: fiber_flags)
meson.override_dependency('weft', weft_dep)

summary({'eBPF steering': have_ebpf, 'AF_XDP': have_xdp, 'DPDK': dpdk.found(), 'HTTP/2': nghttp2.found(),
  'Compression': zlib.found(), 'AES-GCM from ipsec-mb': ipsec_mb.found()}, bool_yn: true)

if meson.is_subproject()
  subdir_done()
endif

# An archive shows every global name. As one object, it can hide those that are not the API's.
prelinked = custom_target('prelinked',
  input: internal,
  output: 'prelinked.o',
  command: [cc.cmd_array(), '-r', '-nostdlib', '-fno-lto', '-Wl,--force-group-allocation', '-Wl,--whole-archive', '@INPUT@',
    '-o', '@OUTPUT@'])
localized = custom_target('localized',
  input: prelinked,
  output: 'weft.o',
  command: [find_program('objcopy'), '--localize-hidden', '--remove-section=.gnu.*lto_*', '@INPUT@', '@OUTPUT@'])
static_library('weft', localized, install: true)

# These are made here, so that they are at the top of the build directory.
subdir('programs/bench')
subdir('programs/kv')
subdir('programs/weft')
subdir('src/preload')
# For `weft run`. It has its own copy of the runtime, and exports only the libc calls that it replaces.
shared_library(preload_name, preload_sources,
  include_directories: private_includes,
  c_args: ['-ftls-model=initial-exec', '-fno-plt'],
  link_with: internal,
  link_args: '-Wl,--exclude-libs,ALL',
  dependencies: library_dependencies,
  gnu_symbol_visibility: 'hidden',
  build_rpath: '$ORIGIN',
  install_rpath: in_system_path ? '' : '$ORIGIN',
  install: true)
programs = {
  'weft-echo': files('programs/echo/main.c'),
  'weft-httpd': files('programs/httpd/main.c'),
  'weft-kv': kv_sources,
  'weft-proxy': files('programs/proxy/main.c'),
  'weft-bench': bench_sources,
}
# It takes what it needs from the internal archive, so libweft links neither ncurses nor libpcap.
cli = executable('weft', cli_sources, doctor_sources,
  include_directories: private_includes,
  link_with: internal,
  dependencies: [library_dependencies, dependency('ncursesw'), dependency('libpcap'), dependency('libelf')],
  build_rpath: '$ORIGIN', # weft doctor loads the DPDK module
  install_rpath: program_rpath,
  install: true)
commands = {'weft': cli}
foreach name, sources : programs
  dependencies = [weft_dep, name == 'weft-bench' ? bench_dependencies : []]
  commands += {name: executable(name, sources, dependencies: dependencies, install_rpath: program_rpath, install: true)}
endforeach
subdir('deploy')
subdir('man')

if not get_option('development')
  subdir_done()
endif

subdir('bench')
subdir('examples')
subdir('tests')
