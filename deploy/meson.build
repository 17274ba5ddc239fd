scripts = {'weft-host-setup': ['host-setup', 'sbindir'], 'weft-reload': ['systemd/weft-reload', 'bindir']}
foreach name, script : scripts
  commands += {name: configure_file(input: script[0], output: name,
    configuration: {'VERSION': meson.project_version()},
    install_dir: get_option(script[1]))}
endforeach

# systemd looks in lib, whatever libdir is.
unit_directory = 'lib/systemd/system'
install_data('systemd/weft@.service', install_dir: unit_directory)
install_data('systemd/weft.sysusers', rename: 'weft.conf', install_dir: 'lib/sysusers.d')
additions = {
  'xdp': ['systemd/xdp.conf'],
  'dpdk': ['systemd/dpdk.conf'],
  'dpdk-bifurcated': ['systemd/dpdk.conf', 'systemd/bifurcated.conf'],
  'dpdk-vmbus': ['systemd/dpdk.conf', 'systemd/bifurcated.conf', 'systemd/vmbus.conf'],
}
foreach name, parts : additions
  custom_target(input: ['systemd/weft@.service', parts],
    output: 'weft-' + name + '@.service',
    command: ['cat', '@INPUT@'],
    capture: true,
    install: true,
    install_dir: unit_directory)
endforeach
