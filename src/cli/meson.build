cli_sources = files(
  'main.c',
)
doctor_sources = files(
)

# It takes what it needs from the internal archive, so libweft links neither ncurses nor libpcap.
cli = executable('weft', cli_sources, doctor_sources,
  include_directories: private_includes,
  link_with: internal,
  dependencies: [library_dependencies, dependency('ncursesw'), dependency('libpcap')],
  install: true)
