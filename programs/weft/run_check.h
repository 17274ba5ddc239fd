/* Whether a library can be preloaded into a program, and would see its socket calls. */
#pragma once

/* NULL, or why not, in words that follow the program's name. */
const char *run_obstacle(const char *path);
