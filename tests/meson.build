cmocka = dependency('cmocka', required: get_option('tests'))
seccomp = dependency('libseccomp', required: get_option('tests'))
if not cmocka.found() or not seccomp.found()
  subdir_done()
endif

test_includes = [private_includes, include_directories('.')]
unit = declare_dependency(include_directories: test_includes, link_with: internal, dependencies: [cmocka, libm])

subdir('support')
subdir('unit')

# `./dev fuzz` builds these with clang. This tells the linter how to read them.
static_library('fuzz', 'fuzz/frames.c', 'fuzz/http.c', 'fuzz/records.c', 'fuzz/resp.c',
  'fuzz/websocket.c',
  include_directories: test_includes,
  build_by_default: false)
