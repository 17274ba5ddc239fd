# Each page is made from its program's --help, so there is nothing here to keep up to date.
help2man = find_program('help2man', native: true,
  required: get_option('man').require(meson.can_run_host_binaries(), error_message: 'the programs must run here'))
if not help2man.found()
  subdir_done()
endif

make_page = find_program('make-page')
foreach name, command : commands
  section = name == 'weft-host-setup' ? '8' : '1'
  custom_target(input: command,
    output: name + '.' + section,
    command: [make_page, help2man, '@INPUT@', section, files(name == 'weft' ? 'weft.roff' : 'common.roff')],
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man' + section)
endforeach
