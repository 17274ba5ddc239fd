# libcurl, driven from fibers.
executable('curl-example', 'fetch.c',
  dependencies: [weft_dep, dependency('libcurl', required: false, disabler: true)])
