executable('fiber-costs', 'costs.c', dependencies: weft_dep)
executable('busy-server', 'busy_server.c', dependencies: weft_dep)
