/* Choosing among zero-copy, copy and generic mode, and saying why. */
#include "xdp/device.h"

typedef int attempt_function(struct xdp_device *device, const struct xdp_layout *layout,
                             struct problem *problem);

void xdp_note_mode(struct xdp_device *device, enum xdp_mode mode, const struct problem *reason)
{
    static const char *const names[] = {[XDP_MODE_ZERO_COPY] = "native,zero-copy",
                                        [XDP_MODE_COPY] = "native,copy",
                                        [XDP_MODE_GENERIC] = "generic,copy"};

    device->layout.mode = mode;
    device->packet.mode = names[mode];
    if (reason) {
        device->mode_reason = *reason;
        device->packet.mode_reason = device->mode_reason.cause;
    }
}

int xdp_refuse_named_mode(struct problem *problem)
{
    if (!problem->fix)
        problem->fix = "choose another --xdp-mode, or leave it out";
    return -EOPNOTSUPP;
}

void xdp_publish_layout(struct xdp_device *device)
{
    const struct xdp_layout *layout = &device->layout;
    struct claim_queues *program = &device->claims->queues;

    program->limits_redirects = layout->mode == XDP_MODE_ZERO_COPY && !device->closing;
    for (unsigned i = 0; i < CLAIM_MAX_MEMBERS; i++) {
        const struct xdp_member *member = &layout->members[i];

        program->members[i] = (struct claim_member){
            .ifindex = layout->has_members ? (__u32)member->ifindex : 0,
            .first_queue = member->first_queue,
            .queue_count = member->queue_count,
            .standby = member->standby,
        };
    }
}

static int read_layout(const struct xdp_device *device, enum xdp_mode mode,
                       struct xdp_layout *layout, struct problem *problem)
{
    return layout_for_mode(&device->carrier, mode, xdp_is_jumbo(device), layout, problem);
}

static int try_modes(struct xdp_device *device, enum xdp_mode first, attempt_function *attempt,
                     struct problem *problem)
{
    struct xdp_layout layout;
    struct problem reason;
    enum xdp_mode mode = first = MAX(first, XDP_MODE_ZERO_COPY);

    for (;; mode++) {
        int error = read_layout(device, mode, &layout, problem);

        /* Both native modes attach alike, and a refusal may have cost the link. */
        if (!error && (error = attempt(device, &layout, problem)))
            mode = MAX(mode, XDP_MODE_COPY);
        if (!error)
            break;
        if (error != -EOPNOTSUPP || mode == XDP_MODE_GENERIC)
            return error;
        if (device->request.mode != XDP_MODE_AUTO)
            return xdp_refuse_named_mode(problem);
        reason = *problem;
    }
    /* Attaching makes some drivers change their queues, and lose their link. */
    const int error = read_layout(device, mode, &layout, problem);

    pthread_mutex_lock(&device->lock);
    device->layout = layout;
    xdp_note_mode(device, mode, mode > first ? &reason : NULL);
    pthread_mutex_unlock(&device->lock);
    return error;
}

/* A native program stays where it is, since attaching it again would reset the link. */
static int attach(struct xdp_device *device, const struct xdp_layout *layout,
                  struct problem *problem)
{
    const struct xdp_layout *old = &device->layout;

    if (device->link >= 0 &&
        (old->mode == XDP_MODE_GENERIC) == (layout->mode == XDP_MODE_GENERIC) &&
        memcmp(old->mergers, layout->mergers, sizeof old->mergers) == 0)
        return 0;
    program_detach(device);
    return program_attach(device, layout, problem);
}

int xdp_attach(struct xdp_device *device, enum xdp_mode mode, struct problem *problem)
{
    const int error = try_modes(device, mode, attach, problem);

    if (error)
        return error;
    xdp_publish_layout(device);
    if (device->layout.mode == XDP_MODE_GENERIC && mode != XDP_MODE_GENERIC)
        weft_log(WEFT_WARNING, device->mode_reason.cause, "effect",
                 WEFT_TEXT("the XDP program runs on %s, in generic mode", device->carrier.name),
                 "fix", device->mode_reason.fix);
    return 0;
}

static int predict(struct xdp_device *device, const struct xdp_layout *layout,
                   struct problem *problem)
{
    const struct xdp_features features = link_xdp_features(device->carrier.ifindex);

    if (layout->mode == XDP_MODE_GENERIC || !features.known || features.flags & XDP_HAS_NATIVE)
        return 0;
    return problem_set(problem, -EOPNOTSUPP, NULL, "%s has no native XDP", device->carrier.name);
}

int xdp_predict_mode(struct xdp_device *device, struct problem *problem)
{
    return try_modes(device, device->request.mode, predict, problem);
}
