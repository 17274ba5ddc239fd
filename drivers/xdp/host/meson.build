library_sources += files(
  'admissions.c',
  'conntrack.c',
  'link.c',
  'routing_lookup.c',
  'routing_survey.c',
  'ruleset.c',
  'sinks.c',
  'state.c',
)
