/* Looking for rules in nftables, which iptables-nft uses too, and in iptables-legacy. */
#include "xdp/host/ruleset.h"

#include <net/if.h>
#include <unistd.h>
#include <weft/log.h>

#include "xdp/netlink.h"

#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter_ipv4/ip_tables.h>
#include <linux/netfilter_ipv6/ip6_tables.h>

/* Both kinds of rule name their expressions, matches and targets in plain strings. */
static enum ruleset kind_of_rules(const void *rules, size_t size)
{
    static const char *const names[] = {"connlimit", "synproxy", "SYNPROXY"};

    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (memmem(rules, size, names[i], strlen(names[i]) + 1))
            return RULESET_FOLLOWS_CONNECTIONS;
    return RULESET_FILTERS;
}

static int on_chain(const struct nlmsghdr *message, void *data)
{
    const struct nlattr *policy = netlink_find(message, sizeof(struct nfgenmsg), NFTA_CHAIN_POLICY);
    enum ruleset *ruleset = data;

    if (policy && ntohl(mnl_attr_get_u32(policy)) != NF_ACCEPT)
        *ruleset = RULESET_FILTERS;
    return MNL_CB_OK;
}

static int on_rule(const struct nlmsghdr *message, void *data)
{
    const enum ruleset kind = kind_of_rules(message, message->nlmsg_len);
    enum ruleset *ruleset = data;

    *ruleset = MAX(*ruleset, kind);
    return MNL_CB_OK;
}

static int dump_nftables(struct mnl_socket *socket, uint16_t type, mnl_cb_t on_reply,
                         enum ruleset *ruleset)
{
    return netlink_dump(socket, NFNL_SUBSYS_NFTABLES << 8 | type, sizeof(struct nfgenmsg), on_reply,
                        ruleset);
}

enum ruleset ruleset_of_nftables(void)
{
    struct mnl_socket *socket = mnl_socket_open2(NETLINK_NETFILTER, SOCK_CLOEXEC);
    enum ruleset ruleset = RULESET_EMPTY;
    int error = socket ? dump_nftables(socket, NFT_MSG_GETCHAIN, on_chain, &ruleset) : -errno;

    if (!error)
        error = dump_nftables(socket, NFT_MSG_GETRULE, on_rule, &ruleset);
    if (socket)
        mnl_socket_close(socket);
    /* The kernel has no nfnetlink, or no nftables. */
    if (error == -EPROTONOSUPPORT || error == -EINVAL)
        return RULESET_EMPTY;
    return error ? RULESET_UNKNOWN : ruleset;
}

/* The two families' requests have the same numbers and layouts. Only their entries differ. */
struct legacy_family {
    int family;
    int level;
    size_t entry_size;
    const char *names_file;
};

struct legacy_table {
    const char *name;
    unsigned chain_count; /* built in */
};

/* NULL with errno EAGAIN if that is not the table's size. The caller frees it. */
static struct ipt_get_entries *read_entries(int fd, int level, const char *name, size_t size)
{
    socklen_t total = (socklen_t)(sizeof(struct ipt_get_entries) + size);
    struct ipt_get_entries *entries = calloc(1, total);

    if (!entries)
        return NULL;
    weft_format(entries->name, sizeof entries->name, "%s", name);
    entries->size = (unsigned)size;
    if (getsockopt(fd, level, IPT_SO_GET_ENTRIES, entries, &total) == 0)
        return entries;
    free(entries);
    return NULL;
}

static enum ruleset read_table_with_rules(int fd, int level, const char *name)
{
    struct ipt_getinfo info = {0};

    weft_format(info.name, sizeof info.name, "%s", name);
    getsockopt(fd, level, IPT_SO_GET_INFO, &info, &(socklen_t){sizeof info});

    struct ipt_get_entries *entries = read_entries(fd, level, name, info.size);
    const enum ruleset ruleset =
        entries ? kind_of_rules(entries->entrytable, info.size) : RULESET_UNKNOWN;

    free(entries);
    return ruleset;
}

/*
 * A table with no rules is each chain's policy, and an end marker. That size is tried first, since
 * asking for the size would have the kernel load the table's module.
 */
static enum ruleset read_table(int fd, const struct legacy_family *family,
                               const struct legacy_table *table)
{
    const size_t stride = family->entry_size + XT_ALIGN(sizeof(struct xt_standard_target));
    const size_t end_size = family->entry_size + XT_ALIGN(sizeof(struct xt_error_target));
    struct ipt_get_entries *entries =
        read_entries(fd, family->level, table->name, table->chain_count * stride + end_size);
    enum ruleset ruleset = RULESET_EMPTY;

    if (!entries)
        return errno == ENOENT ? RULESET_EMPTY
                               : read_table_with_rules(fd, family->level, table->name);
    for (unsigned chain = 0; chain < table->chain_count; chain++) {
        const struct xt_standard_target *policy =
            (const void *)((const char *)entries->entrytable + chain * stride + family->entry_size);

        if (policy->verdict != -NF_ACCEPT - 1)
            ruleset = RULESET_FILTERS;
    }
    free(entries);
    return ruleset;
}

static enum ruleset read_family(const struct legacy_family *family)
{
    static const struct legacy_table tables[] = {
        {"filter", 3}, {"nat", 4}, {"mangle", 5}, {"raw", 2}, {"security", 3}};
    FILE *file = fopen(family->names_file, "re");
    char names[256] = "";
    enum ruleset ruleset = RULESET_EMPTY;

    if (!file && errno != EACCES)
        return errno == ENOENT ? RULESET_EMPTY : RULESET_UNKNOWN;

    /* Only root may read which tables are in use. Any other user has to ask for each. */
    const bool listed = file;

    if (file) {
        const size_t size = fread(names, 1, sizeof names - 1, file);

        fclose(file);
        if (size == 0)
            return RULESET_EMPTY;
    }

    const int fd = socket(family->family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return errno == EAFNOSUPPORT ? RULESET_EMPTY : RULESET_UNKNOWN;
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        const enum ruleset kind = !listed || strstr(names, tables[i].name)
                                      ? read_table(fd, family, &tables[i])
                                      : RULESET_EMPTY;

        ruleset = MAX(ruleset, kind);
    }
    close(fd);
    return ruleset;
}

enum ruleset ruleset_of_legacy_iptables(void)
{
    const enum ruleset v4 = read_family(&(struct legacy_family){
        AF_INET, IPPROTO_IP, sizeof(struct ipt_entry), "/proc/net/ip_tables_names"});
    const enum ruleset v6 = read_family(&(struct legacy_family){
        AF_INET6, IPPROTO_IPV6, sizeof(struct ip6t_entry), "/proc/net/ip6_tables_names"});

    return MAX(v4, v6);
}
