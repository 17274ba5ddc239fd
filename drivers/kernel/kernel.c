/* The state that both kernel drivers have. */
#include "kernel/kernel.h"

static const struct port_ops port_ops = {
    .bind = kernel_bind,
    .unbind = kernel_unbind,
    .listen = kernel_listen,
    .close = kernel_close_port,
};

static const struct datagram_ops datagram_ops = {
    .open = kernel_udp_open,
    .receive = kernel_udp_receive,
    .send = kernel_udp_send,
    .drops = kernel_udp_drops,
};

int kernel_driver_init(struct kernel_driver *driver, struct net *net, struct kernel_config *config,
                       size_t conn_size, struct problem *problem)
{
    driver->stream.port_ops = &port_ops;
    driver->stream.datagram_ops = &datagram_ops;
    driver->stream.net = net;
    driver->config = config;
    slab_init(&driver->stream.conns, conn_size);
    list_init(&driver->ports);
    list_init(&driver->udp_unflushed);

    /* Half stay with the driver whatever handlers do, so receiving always makes progress. */
    driver->pool.lendable = (int32_t)config->buffer_count / 2;
    driver->buffers = calloc(config->buffer_count, sizeof *driver->buffers);
    if (!driver->buffers)
        return problem_no_memory(problem);
    for (unsigned i = 0; i < config->buffer_count; i++)
        driver->buffers[i].pool = &driver->pool;
    return pages_map(&driver->memory, config->buffer_count * RECEIVE_BUFFER_SIZE, config->hugepages,
                     problem);
}

void kernel_driver_destroy(struct kernel_driver *driver)
{
    pages_unmap(&driver->memory);
    free(driver->buffers);
    slab_destroy(&driver->stream.conns);
}

static void only_wake(struct watch *watch, uint32_t events)
{
}

int kernel_watch_doorbell(struct kernel_driver *driver)
{
    driver->doorbell = (struct watch){
        .fd = driver->stream.net->reactor->mailbox.doorbell,
        .ready = only_wake,
    };
    return driver->stream.kernel_ops->watch(&driver->stream, &driver->doorbell);
}
