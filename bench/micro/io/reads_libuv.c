/* Cached file reads on libuv, with a chain of requests for each reader. */
#include <inttypes.h>
#include <uv.h>

#include "reads.h"

struct reader {
    uv_fs_t request;
    uv_file file;
    uint64_t block;
    uv_buf_t buffer;
};

static struct plan plan;
static uv_file blocks;

static void on_done(uv_fs_t *request);

static void begin(struct reader *reader)
{
    char path[PATH_SIZE];

    if (!plan_next(&plan, &reader->block))
        return;
    if (plan.whole_files) {
        snprintf(path, sizeof path, "%" PRIu64, reader->block);
        uv_fs_open(uv_default_loop(), &reader->request, path, O_RDONLY, 0, on_done);
    } else {
        uv_fs_read(uv_default_loop(), &reader->request, blocks, &reader->buffer, 1,
                   (int64_t)(reader->block * plan.block_size), on_done);
    }
}

static void on_done(uv_fs_t *request)
{
    struct reader *reader = (struct reader *)request;
    const ssize_t result = request->result;

    require(result >= 0, "a call");
    uv_fs_req_cleanup(request);
    if (request->fs_type == UV_FS_READ)
        plan_check(&plan, reader->block, reader->buffer.base, result);
    if (request->fs_type == UV_FS_OPEN) {
        reader->file = (uv_file)result;
        uv_fs_fstat(request->loop, request, reader->file, on_done);
    } else if (request->fs_type == UV_FS_FSTAT) {
        require(request->statbuf.st_size == plan.block_size, "stat");
        uv_fs_read(request->loop, request, reader->file, &reader->buffer, 1, 0, on_done);
    } else if (request->fs_type == UV_FS_READ && plan.whole_files) {
        uv_fs_close(request->loop, request, reader->file, on_done);
    } else {
        begin(reader);
    }
}

int main(int argc, char **argv)
{
    plan = plan_read(argc, argv);

    struct reader *readers = calloc(plan.readers, sizeof *readers);

    require(readers && uv_chdir(plan.directory) == 0 && (blocks = open("blocks", O_RDONLY)) >= 0,
            "open");
    plan.began = seconds_now();
    for (size_t i = 0; i < plan.readers; i++) {
        readers[i].buffer = uv_buf_init(plan_buffer(&plan), (unsigned)plan.block_size);
        begin(&readers[i]);
    }
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    plan_report(&plan);
    for (size_t i = 0; i < plan.readers; i++)
        free(readers[i].buffer.base);
    free(readers);
    return 0;
}
