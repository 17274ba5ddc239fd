/* A peer on libuv, which keeps so many empty tasks in its pool, and prints their rate. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <uv.h>

static uint64_t done;

static void do_nothing(uv_work_t *work)
{
}

static void go_again(uv_work_t *work, int status)
{
    done++;
    if (status < 0 || uv_queue_work(uv_default_loop(), work, do_nothing, go_again) < 0)
        errx(1, "a task failed");
}

static void finish(uv_timer_t *timer)
{
    uv_stop(timer->loop);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(2, "usage: libuv-work SECONDS COUNT");

    const size_t count = strtoul(argv[2], NULL, 10);
    static uv_work_t *works;
    uv_timer_t timer;

    works = calloc(count, sizeof *works);
    if (!works)
        err(1, "cannot make the tasks");
    uv_timer_init(uv_default_loop(), &timer);
    uv_timer_start(&timer, finish, (uint64_t)(strtod(argv[1], NULL) * 1000), 0);

    const uint64_t began = uv_hrtime();

    for (size_t i = 0; i < count; i++)
        uv_queue_work(uv_default_loop(), &works[i], do_nothing, go_again);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    printf("{\"rate\": %f}\n", (double)done * 1e9 / (double)(uv_hrtime() - began));
    return 0;
}
