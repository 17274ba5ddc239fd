cli_sources = files(
  'arguments.c',
  'capture.c',
  'instance.c',
  'main.c',
  'pages.c',
  'request.c',
  'run.c',
  'run_check.c',
  'top.c',
  'top_reading.c',
  'top_screen.c',
  'top_text.c',
)
doctor_sources = files(
  'doctor/dpdk.c',
  'doctor/kernel.c',
  'doctor/limits.c',
  'doctor/main.c',
  'doctor/pci.c',
  'doctor/privileges.c',
  'doctor/report.c',
  'doctor/trial.c',
)
if have_xdp
  doctor_sources += files('doctor/xdp.c', 'doctor/xdp_queues.c')
endif
