# tests/system/test_unit_tls.py runs these, in a directory of certificates.
tls_tests = {
  'tls_stream': ['in_tls.c', '../in_runtime.c'],
  'tls_handshake': ['in_tls.c', '../in_runtime.c'],
  'tls_resumption': ['in_tls.c', '../in_runtime.c'],
  'tls_cost': ['in_tls.c', '../in_runtime.c'],
  'tls_sim': [],
}
foreach name, support : tls_tests
  executable('test_' + name, 'test_' + name + '.c', support,
    include_directories: private_includes,
    link_with: internal,
    dependencies: [cmocka, libm, openssl])
endforeach
executable('tls_peer', 'tls_peer.c', dependencies: weft_dep)
