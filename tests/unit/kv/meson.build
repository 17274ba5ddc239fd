kv_includes = [private_includes, include_directories('..', '../../../programs')]
foreach name : ['kv_request', 'kv_store']
  executable('test_' + name, 'test_' + name + '.c',
    objects: commands['weft-kv'].extract_objects(kv_parts),
    include_directories: kv_includes,
    dependencies: unit)
endforeach

# `./dev fuzz` builds it with clang. This tells the linter how to read it.
static_library('fuzz-resp', '../../fuzz/resp.c', include_directories: kv_includes, build_by_default: false)
