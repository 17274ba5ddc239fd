/*
 * Telling the XDP program which flows the firewall has admitted. During a takeover the
 * predecessor's program is the one that runs, so it is told too.
 */
#include "xdp/host/link.h"

_Static_assert(CLAIM_MAX_REACTORS >= CPU_SETSIZE, "each reactor has a place for its ring");

static __u64 digest_of(const struct claims *claims, enum claim_protocol protocol,
                       const struct flow *flow)
{
    const __u64 local[] = {flow->local_ip.halves[0], flow->local_ip.halves[1]};
    const __u64 remote[] = {flow->remote_ip.halves[0], flow->remote_ip.halves[1]};

    return claim_tuple_digest(claims->firewall.seed + protocol, local, flow->local_port, remote,
                              flow->remote_port);
}

/* Replaces one slot of the digest's bucket that has `before`, and returns whether there was one. */
static bool replace_tag(struct claims *claims, __u64 digest, __u32 before, __u32 after)
{
    __u32 *bucket = claim_bucket(&claims->firewall, digest);

    for (unsigned i = 0; i < CLAIM_BUCKET_SIZE; i++)
        if (__atomic_load_n(&bucket[i], __ATOMIC_RELAXED) == before &&
            __sync_bool_compare_and_swap(&bucket[i], before, after))
            return true;
    return false;
}

static bool has_room(struct claims *claims, const struct flow *flow)
{
    return replace_tag(claims, digest_of(claims, CLAIM_TCP, flow), 0, 0);
}

static bool add(struct claims *claims, const struct flow *flow)
{
    const __u64 digest = digest_of(claims, CLAIM_TCP, flow);

    return replace_tag(claims, digest, 0, claim_tag(digest));
}

static void take_out(struct claims *claims, const struct flow *flow)
{
    const __u64 digest = digest_of(claims, CLAIM_TCP, flow);

    replace_tag(claims, digest, claim_tag(digest), 0);
}

static void erase_note(struct claims *claims, const struct flow *flow)
{
    const __u64 digest = digest_of(claims, CLAIM_TCP, flow);

    for (int which = 0; which < 2; which++) {
        volatile struct claim_note *note = claim_note_at(&claims->firewall, digest, which);

        if (note->tag == claim_tag(digest))
            note->word = 0;
    }
}

static void for_each_program(struct xdp_device *device, const struct flow *flow,
                             void (*change)(struct claims *claims, const struct flow *flow))
{
    struct claims *old = device->old_claims;

    change(device->claims, flow);
    if (old)
        change(old, flow);
}

bool admissions_have_room(struct xdp_device *device, const struct flow *flow)
{
    struct claims *old = device->old_claims;

    return has_room(device->claims, flow) && (!old || has_room(old, flow));
}

bool admissions_add_connection(struct xdp_device *device, const struct flow *flow)
{
    struct claims *old = device->old_claims;

    if (!add(device->claims, flow))
        return false;
    if (!old || add(old, flow))
        return true;
    take_out(device->claims, flow);
    return false;
}

/* The note goes too, since NAT may later give one of the kernel's connections the same tuple. */
void admissions_remove_connection(struct xdp_device *device, const struct flow *flow)
{
    for_each_program(device, flow, erase_note);
    for_each_program(device, flow, take_out);
}

void admissions_erase_note(struct xdp_device *device, const struct flow *flow)
{
    for_each_program(device, flow, erase_note);
}

void admissions_add_udp_flow(struct xdp_device *device, const struct flow *flow)
{
    struct claim_firewall *firewall = &device->claims->firewall;
    const __u64 digest = digest_of(device->claims, CLAIM_UDP, flow);

    __atomic_store_n(&firewall->udp[digest % CLAIM_SLOTS],
                     digest + __atomic_load_n(&firewall->epoch, __ATOMIC_RELAXED),
                     __ATOMIC_RELAXED);
}
