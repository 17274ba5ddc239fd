kv_includes = [private_includes, include_directories('..', '../../../examples')]
foreach name : ['kv_request', 'kv_store']
  executable('test_' + name, 'test_' + name + '.c', kv_parts,
    include_directories: kv_includes,
    link_with: internal,
    dependencies: cmocka)
endforeach

# `./dev fuzz` builds it with clang. This tells the linter how to read it.
static_library('fuzz-resp', '../../fuzz/resp.c', include_directories: kv_includes, build_by_default: false)
