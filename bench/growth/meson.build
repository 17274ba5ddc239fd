executable('growth', 'main.c', 'connections.c', 'http.c', 'inspection.c', 'work.c', dependencies: weft_dep)
