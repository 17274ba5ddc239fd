foreach name : ['upstream', 'client']
  executable('test_' + name, 'test_' + name + '.c', link_whole: in_runtime, dependencies: unit)
endforeach

# Debian's node-llhttp installs source, and no library.
llhttp_source = '/usr/share/llhttp'
if get_option('tests').require(import('fs').is_dir(llhttp_source), error_message: 'node-llhttp is missing').allowed()
  llhttp_headers = include_directories('/usr/share/include/llhttp', is_system: true)
  llhttp = static_library('llhttp', llhttp_source / 'api.c', llhttp_source / 'http.c', llhttp_source / 'llhttp.c',
    include_directories: llhttp_headers,
    c_args: ['-w', '-O1'])
  executable('test_http_differential', 'test_http_differential.c', 'two_parsers.c',
    include_directories: llhttp_headers,
    link_with: llhttp,
    dependencies: unit)
endif
# `./dev fuzz` builds it with clang. This tells the linter how to read it.
static_library('fuzz-http', '../../fuzz/http.c', include_directories: private_includes, build_by_default: false)
