/* The subcommands of `weft`. Each gets its own name as argv[0], and returns the exit status. */
#pragma once

enum { EXIT_USAGE = 2 };

int run_main(int argc, char **argv);
int top_main(int argc, char **argv);
int fibers_main(int argc, char **argv);
int connections_main(int argc, char **argv);
int capture_main(int argc, char **argv);
int metrics_main(int argc, char **argv);
int list_main(int argc, char **argv);
int doctor_main(int argc, char **argv);
