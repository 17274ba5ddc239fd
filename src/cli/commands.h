/* The subcommands of `weft`. Each gets its own name as argv[0], and returns the exit status. */
#pragma once

enum { EXIT_USAGE = 2 };

int doctor_main(int argc, char **argv);
