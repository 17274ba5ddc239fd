/* Linking a reactor's chain of wrappers. */
#include "bypass/driver.h"

size_t wrapper_transmit(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct packet_queue *inner = wrapper_of(packet)->inner;

    return inner->ops->transmit(inner, frames, count);
}

size_t wrapper_allocate(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct packet_queue *inner = wrapper_of(packet)->inner;

    return inner->ops->allocate(inner, frames, count);
}

void wrapper_free(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct packet_queue *inner = wrapper_of(packet)->inner;

    inner->ops->free(inner, frames, count);
}

static void link_chain(struct bypass_driver *driver)
{
    driver->queue = driver->device_queue;
    for (unsigned role = 0; role < WRAPPER_ROLES; role++) {
        struct queue_wrapper *wrapper = driver->wrappers[role];

        if (wrapper) {
            wrapper->inner = driver->queue;
            driver->queue = &wrapper->packet;
        }
    }
}

void bypass_set_wrapper(struct bypass_driver *driver, enum wrapper_role role,
                        struct queue_wrapper *wrapper)
{
    driver->wrappers[role] = wrapper;
    link_chain(driver);
}

void bypass_set_device_queue(struct bypass_driver *driver, struct packet_queue *queue)
{
    driver->device_queue = driver->stack.config.queue = driver->stack.frames.queue = queue;
    link_chain(driver);
}
