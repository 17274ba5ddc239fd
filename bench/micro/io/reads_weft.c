/* Cached file reads on Weft, with a fiber for each reader. Options come from the environment. */
#include <inttypes.h>
#include <weft/weft.h>

#include "reads.h"

static struct plan order;
static __thread struct plan plan; /* each reactor's share of it */
static _Atomic uint64_t total;
static weft_file *root;
static weft_file *blocks;

static ssize_t read_whole_file(uint64_t block, char *bytes)
{
    char path[PATH_SIZE];
    weft_file_info info;
    weft_file *file;

    snprintf(path, sizeof path, "%" PRIu64, block);
    require(weft_file_open_beneath(&file, root, path, O_RDONLY, 0, WEFT_FOREVER) == 0, "open");
    require(weft_file_stat(file, &info) == 0 && info.size == plan.block_size, "stat");

    const ssize_t size = weft_file_read(file, bytes, info.size, 0, WEFT_FOREVER);

    require(weft_file_close(file) == 0, "close");
    return size;
}

static int read_blocks(void *argument)
{
    char *bytes = plan_buffer(&plan);

    for (uint64_t block; plan_next(&plan, &block);)
        plan_check(&plan, block, bytes,
                   plan.whole_files
                       ? read_whole_file(block, bytes)
                       : weft_file_read(blocks, bytes, plan.block_size,
                                        (int64_t)(block * plan.block_size), WEFT_FOREVER));
    free(bytes);
    return 0;
}

static int spawn_readers(weft_scope *scope, void *argument)
{
    for (size_t i = 0; i < plan.readers; i++)
        require(weft_scope_spawn(scope, read_blocks, NULL) == 0, "spawn");
    return 0;
}

static int read_share(void *argument)
{
    plan = order;
    plan.readers = (order.readers + weft_reactor_id()) / weft_reactor_count();
    plan.seed = weft_reactor_id();
    require(weft_scope_run(spawn_readers, NULL, WEFT_FOREVER) == 0, "the readers");
    total += plan.done;
    return 0;
}

static int start(void *argument)
{
    require(weft_file_open(&root, order.directory, O_RDONLY | O_DIRECTORY, 0, WEFT_FOREVER) == 0 &&
                weft_file_open_beneath(&blocks, root, "blocks", O_RDONLY, 0, WEFT_FOREVER) == 0,
            "open");
    order.began = seconds_now();
    require(weft_call_on_all(read_share, NULL, NULL, WEFT_FOREVER) == 0, "the reactors");
    order.done = total;
    plan_report(&order);
    weft_file_close(blocks);
    return weft_file_close(root);
}

int main(int argc, char **argv)
{
    order = plan_read(argc, argv);
    return weft_main(1, argv, start, NULL);
}
