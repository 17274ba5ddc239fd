executable('routes-example', 'routes.c', dependencies: weft_dep)
