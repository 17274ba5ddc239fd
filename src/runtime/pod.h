/* What Kubernetes has allotted to a pod that runs DPDK. Read once, before any thread starts. */
#pragma once

#include "base/problem.h"
#include "stack/ip/route.h"

/* The one device in the SR-IOV plugin's PCIDEVICE_* variables, which own the text, or NULL. */
int pod_find_device(const char **device, struct problem *problem);

/*
 * `path` has the annotation k8s.v1.cni.cncf.io/network-status, which gives no prefix lengths. So
 * `ip` comes with networks, and each is replaced by the device's addresses on it. A /32 or /128
 * stays, as an address that pods share. The kubelet may fill the file after the container has
 * started, and this waits a while for that.
 */
int pod_read_addresses(const char *path, const char *device, struct ip_config *ip,
                       struct problem *problem);
