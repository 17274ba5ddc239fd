executable('fetch-load', 'fetch_load.c', dependencies: weft_dep)
