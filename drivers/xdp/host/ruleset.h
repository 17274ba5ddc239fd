/* Whether the host has firewall rules. Weft never evaluates one: the kernel does. These block. */
#pragma once

/* In order, so that the greater of two covers both. */
enum ruleset {
    RULESET_EMPTY,
    RULESET_FILTERS,
    RULESET_FOLLOWS_CONNECTIONS, /* it counts or proxies them, so the kernel must see all of each */
    RULESET_UNKNOWN,             /* it could not be read this time */
};

enum ruleset ruleset_of_nftables(void);
enum ruleset ruleset_of_legacy_iptables(void);
