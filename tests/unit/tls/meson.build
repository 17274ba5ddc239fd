# tests/system/test_unit_tls.py runs these, in a directory of certificates.
in_tls = static_library('in-tls', 'in_tls.c', dependencies: [unit, openssl])
foreach name : ['tls_stream', 'tls_handshake', 'tls_resumption', 'tls_cost']
  executable('test_' + name, 'test_' + name + '.c', link_whole: [in_tls, in_runtime], dependencies: [unit, openssl])
endforeach
executable('test_tls_sim', 'test_tls_sim.c', dependencies: [unit, openssl])
executable('tls_peer', 'tls_peer.c', dependencies: weft_dep)
