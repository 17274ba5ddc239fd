# Cached file reads, on Weft and on libuv.
executable('reads-weft', 'reads_weft.c', dependencies: weft_dep)
executable('reads-libuv', 'reads_libuv.c', dependencies: dependency('libuv', required: false, disabler: true))
