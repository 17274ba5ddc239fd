/* Joining a reactor's stack to the kernel that it shares a device with. */
#include "bypass/kernel_policy.h"

#include "os/raw_call.h"
#include "stack/link/neighbor.h"

static struct host_link *link_of(struct stack *stack)
{
    return bypass_driver_around(stack)->host_link;
}

static void catch_up(struct bypass_driver *driver)
{
    struct host_link *link = driver->host_link;
    struct stack *stack = &driver->stack;
    struct ip_config *ip = &stack->ip;
    const bool filtered = stack->policy.filters;
    struct host_policy policy;

    if (link->ops->refresh(link, ip, &policy))
        neighbors_forget(stack);
    stack_follow_host(stack, policy);
    if (policy.filters && !filtered)
        bypass_list_connections(driver);
    link->ops->caught_up(link);
}

static void on_news(struct watch *watch, uint32_t events)
{
    struct bypass_driver *driver = container_of(watch, struct bypass_driver, news);
    struct host_news news;
    bool changed = false;

    while (raw_recv(watch->fd, &news, sizeof news, MSG_DONTWAIT) > 0) {
        if (ip_is_none(&news.neighbor))
            changed = true;
        else
            neighbor_update(&driver->stack, &news.neighbor, news.mac);
    }
    if (changed)
        catch_up(driver);
}

/* A request that finds the channel full is made again by the stack's next probe. */
void bypass_resolve(struct stack *stack, const union ip_address *ip)
{
    raw_send(link_of(stack)->channel, ip, sizeof *ip, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static struct way route(struct stack *stack, const struct flow *flow, uint8_t protocol)
{
    struct host_link *link = link_of(stack);

    return link->ops->route(link, &stack->ip, flow, protocol, stack->config.counters);
}

static int send_by_host(struct stack *stack, const struct frame *frame, const union ip_address *to,
                        const struct way *way)
{
    struct host_link *link = link_of(stack);

    return link->ops->send(link, frame->buffer.data + sizeof(struct ether_header),
                           frame->buffer.size - sizeof(struct ether_header), to, way);
}

static bool host_translates(struct stack *stack, const struct flow *flow, uint8_t protocol)
{
    struct host_link *link = link_of(stack);

    return link->ops->translates(link, flow, protocol);
}

/* With room for a VLAN tag before its data. */
static struct frame *frame_for(struct stack *stack, size_t size)
{
    if (size <= stack->config.frame_capacity - FRAME_HEADROOM)
        return frame_alloc(&stack->frames);

    struct frame *frame = frame_alloc_on_heap(FRAME_HEADROOM + size);

    if (frame)
        frame->buffer.data += FRAME_HEADROOM;
    return frame;
}

/* The packet is made a frame again, so that it is steered and relayed as any other. */
static void input_admitted(void *argument, const struct admitted_packet *packet)
{
    struct stack *stack = argument;
    const struct flow *flow = &packet->flow;
    const struct flow inwards = {flow->remote_ip, flow->local_ip};
    struct frame *frame =
        frame_for(stack, sizeof(struct ether_header) + ip_header_size(flow) + packet->size);
    struct ether_header header = {.type = htons(ether_type_of(&flow->local_ip))};

    if (!frame) {
        COUNT(stack, frame_shortages);
        return;
    }
    memcpy(header.destination, stack->ip.mac, MAC_SIZE);
    memcpy(frame->buffer.data, &header, sizeof header);
    memcpy(ip_payload(frame, flow), packet->bytes, packet->size);
    ip_wrap(frame, &inwards, (struct ip_fields){packet->protocol, IP_HOP_LIMIT}, packet->size);
    if (stack->ip.vlan)
        ether_add_tag(frame, stack->ip.vlan);
    frame->flags |= packet->checksum_good ? FRAME_CHECKSUM_GOOD : 0;
    frame->hops = 0;
    COUNT(stack, frames_received);
    COUNT(stack, firewall_admissions);
    stack_input(stack, &frame, 1);
}

static void take_admitted(struct timer *timer)
{
    struct bypass_driver *driver = container_of(timer, struct bypass_driver, admitted_timer);
    struct stack *stack = &driver->stack;

    /* The first packets can come before the news that the host filters. */
    if (!stack->policy.filters)
        catch_up(driver);
    driver->last_frame = stack->now;
    /* Nothing announces the packets that are left. */
    if (driver->host_link->ops->take_admitted(driver->host_link, input_admitted, stack))
        timer_set(&stack->wheel, timer, stack->now + 1);
}

static void on_admitted(struct watch *watch, uint32_t events)
{
    struct bypass_driver *driver = container_of(watch, struct bypass_driver, admitted);

    /* The device's frames may be older, as the end of a connection is than its ports' next SYN. */
    driver->stream.poller.poll(&driver->stream.poller);
    take_admitted(&driver->admitted_timer);
}

int bypass_join_host(struct bypass_driver *driver)
{
    const struct net *net = driver->stream.net;
    struct stream_driver *kernel = net->drivers[KERNEL];
    struct host_link *link = driver->host_link = driver->config->host->links[net->reactor->id];

    driver->hooks.route = route;
    driver->hooks.send_by_host = send_by_host;
    driver->hooks.host_translates = host_translates;
    timer_init(&driver->admitted_timer, take_admitted);
    catch_up(driver);
    driver->news = (struct watch){.fd = link->channel, .ready = on_news};

    const int error = kernel->kernel_ops->watch(kernel, &driver->news);

    if (error)
        return error;
    driver->admitted = (struct watch){.fd = link->admitted_fd, .ready = on_admitted};
    return kernel->kernel_ops->watch(kernel, &driver->admitted);
}

void bypass_leave_host(struct bypass_driver *driver)
{
    struct stream_driver *kernel = driver->stream.net->drivers[KERNEL];
    struct host_link *link = driver->host_link;

    /* What is left may be a successor's. */
    link->ops->stop_admitting(link);
    while (link->ops->take_admitted(link, input_admitted, &driver->stack)) {
    }
    kernel->kernel_ops->unwatch(kernel, &driver->news);
    if (driver->admitted.ready)
        kernel->kernel_ops->unwatch(kernel, &driver->admitted);
}
