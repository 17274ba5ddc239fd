executable('growth', 'main.c', 'connections.c', 'datagrams.c', 'http.c', 'inspection.c', 'work.c', dependencies: weft_dep)
