# Files and descriptor waits.
library_sources += files('../base/log_output.c')
