/* To be included before a generated eBPF skeleton. */
#pragma once

#include <bpf/libbpf.h>

/*
 * The analyser takes a system header's functions to free nothing, and so sees a leak in each one.
 */
/* NOLINTNEXTLINE(readability-redundant-declaration) */
void bpf_object__destroy_skeleton(struct bpf_object_skeleton *s);
