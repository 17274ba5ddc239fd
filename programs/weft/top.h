/* What the parts of `weft top` share. It reads /metrics, and works out rates from two readings. */
#pragma once

#include <sched.h>

#include "request.h"

enum { HISTORY = 512, MAX_BUCKETS = 32, MAX_POOLS_SHOWN = 8, CELL_SIZE = 16 };

enum figure {
    /* These are counters, and become rates. */
    BUSY,
    CPU_TIME,
    REQUESTS,
    ACCEPTS,
    BYTES_IN,
    BYTES_OUT,
    PACKETS,
    DROPS,
    RETRANSMITS,
    HANDOFFS,
    RATES,
    /* These are shown as they are. */
    CONNECTIONS = RATES,
    FIBERS,
    STALLS,
    STALLED,
    TURN_AGE,
    CPU,
    SAMPLED,
    /* These are 99th percentiles, or NaN. */
    LOOP_LATENCY = SAMPLED,
    QUEUE_DELAY,
    FIGURES,
};

struct buckets {
    size_t count;
    double bounds[MAX_BUCKETS];
    double below[MAX_BUCKETS];
};

struct core_reading {
    double figures[SAMPLED];
    struct buckets histograms[FIGURES - SAMPLED];
};

struct pool_reading {
    char name[32];
    double threads;
    double busy;
    double waiting;
};

struct reading {
    weft_time taken_at;
    char program[32];
    char driver[16];
    bool is_bypass;
    double ready;
    double started_at;
    double memory;
    double device_drops;
    unsigned pool_count;
    struct pool_reading pools[MAX_POOLS_SHOWN];
    unsigned core_count;
    struct core_reading cores[CPU_SETSIZE];
};

/* A line of the table. Its histories are oldest first, and end with the present. */
struct row {
    double figures[FIGURES];
    float busy[HISTORY];
    float requests[HISTORY];
};

struct top {
    struct instance instance;
    struct reading before;
    struct reading now;
    size_t ticks; /* how much of each history there is */
    struct row all;
    struct row rows[CPU_SETSIZE];
    char trouble[512]; /* why the last update failed, or empty */
};

/* top_reading.c */

/* `page` is cut up. */
void reading_parse(struct reading *reading, char *page);

/* Works out the rows from the two readings. */
void top_advance(struct top *top);

/* top_text.c */

struct column {
    const char *title;
    const char *(*format)(char text[CELL_SIZE], double value);
    enum figure figure;
    int width; /* with the space before it */
    int rank;  /* the higher ranks go first when the terminal is narrow */
    bool is_bypass_only;
};

enum { NAME_WIDTH = 4, RANKS = 16 };

/* Ends with a zeroed one. */
extern const struct column columns[];

bool column_is_shown(const struct top *top, const struct column *column, int ranks);
const char *format_count(char text[CELL_SIZE], double value);
const char *format_percent(char text[CELL_SIZE], double value);
const char *format_cell(char text[CELL_SIZE], const struct column *column, const struct row *row);
const char *format_heading(char *text, size_t size, const struct top *top);
const char *format_pools(char *text, size_t size, const struct top *top);

/* The same figures as plain text. */
void top_print(const struct top *top);

/* top_screen.c */

/* Returns false if the terminal cannot be used. */
bool screen_open(void);
void screen_close(void);

/* Draws, and follows the keys and the terminal's size until the deadline. False to quit. */
bool screen_show(const struct top *top, weft_time deadline);
