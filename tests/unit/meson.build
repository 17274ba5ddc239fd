# The cmocka programs. tests/system/test_unit*.py runs each with the drivers that it is for.

# Each fixture is a library, so that it is compiled and linted once.
fixture = {'runtime': declare_dependency(link_whole: in_runtime)}
foreach name, sources : {
  'dialogue': ['http/dialogue.c'],
  'host': ['stack/host.c'],
  'member': ['stack/multicast/member.c', 'stack/multicast/querier.c'],
  'pool': ['pool/in_pool.c'],
  'script': ['stack/tcp/script.c'],
  'tls': ['tls/in_tls.c'],
}
  fixture += {name: declare_dependency(link_whole: static_library(name, sources, dependencies: [unit, openssl]))}
endforeach

kv = declare_dependency(link_with: static_library('kv', objects: commands['weft-kv'].extract_objects(kv_parts)))
top = declare_dependency(sources: files('../../programs/weft/top_reading.c', '../../programs/weft/top_text.c'))

# A directory, the tests in it, and what they need.
unit_tests = [
  ['admin', ['metric'], []],
  ['base', ['timer'], []],
  ['bypass', ['owner'], []],
  ['bypass/capture', ['filter'], dependency('libpcap')],
  ['drivers/dpdk', ['lacp'], declare_dependency(sources: files('../../drivers/dpdk/lacp.c'))],
  ['drivers/kernel', ['timestamp'], []],
  ['fiber', ['continuation', 'fiber', 'sync'], fixture['runtime']],
  ['fiber', ['scheduling'], []],
  ['http/client', ['client'], fixture['runtime']],
  ['http/core', ['http_versions'], [fixture['runtime'], zlib.found() and nghttp2.found() ? zlib : disabler()]],
  ['http/files', ['http_selection'], [fixture['dialogue'], fixture['runtime']]],
  ['http/http1', ['http_parser'], []],
  ['http/http1', ['http_server'], [fixture['dialogue'], fixture['runtime']]],
  ['http/router', ['http_router'], [fixture['dialogue'], fixture['runtime']]],
  ['http/websocket', ['ws_frame'], declare_dependency(sources: files('http/websocket/transcript.c'))],
  ['http/websocket', ['ws_sim'], []],
  ['io', ['file', 'file_send', 'poll'], fixture['runtime']],
  ['memory', ['queue'], []],
  ['net', ['broadcast', 'cancel', 'conn', 'names', 'server', 'socket_options', 'udp'], fixture['runtime']],
  ['net', ['proxy_header', 'proxy_protocol'], []],
  ['pool', ['affinity', 'leader', 'offload', 'pool_sim', 'shutdown', 'stealing', 'stress'], [fixture['pool'], fixture['runtime']]],
  ['programs/bench', ['histogram'], declare_dependency(sources: files('../../programs/bench/histogram.c'))],
  ['programs/bench', ['rfc2544'], declare_dependency(sources: files('../../programs/bench/packets_rfc2544.c', '../../programs/bench/packets_search.c'))],
  ['programs/kv', ['kv_request', 'kv_store'], kv],
  ['programs/weft', ['top'], top],
  ['reactor', ['chan', 'colour', 'reactor'], fixture['runtime']],
  ['runtime', ['text'], []],
  ['sim', ['sim', 'sim_bbr', 'sim_broadcast', 'sim_feed', 'sim_memory', 'sim_multicast', 'sim_options'], []],
  ['sim', ['sim_tcp'], heap_meter],
  ['stack', ['flow_walk'], []],
  ['stack/ip', ['fragments', 'ip', 'ipv6'], fixture['host']],
  ['stack/link', ['neighbor'], fixture['host']],
  ['stack/multicast', ['igmp_mld', 'multicast'], [fixture['host'], fixture['member']]],
  ['stack/tcp', ['congestion', 'scoreboard'], []],
  ['stack/tcp', ['tcp', 'tcp_defence', 'tcp_loss', 'tcp_receive', 'tcp_reordering', 'tcp_send'], [fixture['host'], fixture['script']]],
  ['stack/tcp', ['tcp_transfer'], fixture['host']],
  ['tls', ['tls_cost', 'tls_direct', 'tls_handshake', 'tls_resumption', 'tls_stream'], [fixture['tls'], fixture['runtime'], openssl]],
  ['tls', ['tls_sim'], openssl],
  ['upstream', ['upstream'], fixture['runtime']],
  ['upstream', ['handles'], []],
]

if have_xdp
  unit_tests += [
    ['drivers/xdp', ['claim'], [declare_dependency(sources: skeletons), libbpf]],
    ['drivers/xdp', ['health', 'refill'], []],
  ]
endif

# Debian's node-llhttp installs source, and no library.
llhttp_source = '/usr/share/llhttp'
if get_option('tests').require(import('fs').is_dir(llhttp_source), error_message: 'node-llhttp is missing').allowed()
  llhttp_headers = include_directories('/usr/share/include/llhttp', is_system: true)
  llhttp = static_library('llhttp', llhttp_source / 'api.c', llhttp_source / 'http.c', llhttp_source / 'llhttp.c',
    include_directories: llhttp_headers,
    c_args: ['-w', '-O1'])
  unit_tests += [['http/http1', ['http_differential'],
    declare_dependency(sources: files('http/http1/two_parsers.c'), include_directories: llhttp_headers, link_with: llhttp)]]
endif

foreach group : unit_tests
  foreach name : group[1]
    executable('test_' + name, group[0] / 'test_' + name + '.c', dependencies: [unit, group[2]])
  endforeach
endforeach
