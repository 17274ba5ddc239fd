executable('weft-fetch', 'fetch.c', dependencies: weft_dep)
executable('weft-gateway', 'gateway.c', dependencies: weft_dep)
