/* Telling the XDP program which groups are Weft's. The kernel joins them, and sets the filters. */
#include <bpf/bpf.h>

#include "xdp/device.h"

_Static_assert(CLAIM_MAX_GROUPS >= MAX_ADMITTED_GROUPS, "the map has room for any list");

static int compare(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(__u64));
}

/* A group that stays is never out of the map. One that cannot be added comes through the kernel. */
void xdp_admit_groups(struct packet_device *packet, const struct group_port *groups, size_t count)
{
    const int map = program_group_map(container_of(packet, struct xdp_device, packet));
    __u64 wanted[CLAIM_MAX_GROUPS];
    __u64 present[CLAIM_MAX_GROUPS];
    __u8 values[CLAIM_MAX_GROUPS] = {0};
    __u32 wanted_count = groups ? (__u32)count : 0;
    __u32 present_count = CLAIM_MAX_GROUPS;
    __u32 position;

    for (size_t i = 0; i < wanted_count; i++)
        wanted[i] =
            claim_group_digest(groups[i].ip.halves[0], groups[i].ip.halves[1], groups[i].port);
    qsort(wanted, wanted_count, sizeof *wanted, compare);

    /* -ENOENT says that it has read to the end. */
    const int error =
        bpf_map_lookup_batch(map, NULL, &position, present, values, &present_count, NULL);

    for (size_t i = 0; (!error || error == -ENOENT) && i < present_count; i++)
        if (!bsearch(&present[i], wanted, wanted_count, sizeof *wanted, compare))
            bpf_map_delete_elem(map, &present[i]);
    bpf_map_update_batch(map, wanted, values, &wanted_count, NULL);
}
