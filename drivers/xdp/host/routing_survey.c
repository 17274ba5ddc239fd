/* Reading the routes, the policy rules and the IPsec policies, for what answers may depend on. */
#include <net/if.h>

#include <linux/fib_rules.h>
#include <linux/xfrm.h>
#include <weft/log.h>

#include "os/file.h"
#include "xdp/host/routing.h"

static void read_sysctl(const char *name, unsigned *value)
{
    char text[16];

    if (file_read(WEFT_TEXT("/proc/sys/net/%s", name), text, sizeof text))
        *value = (unsigned)strtoul(text, NULL, 10);
}

void routing_read_settings(struct routing_settings *settings, int ifindex)
{
    char name[IF_NAMESIZE] = "";

    if_indextoname((unsigned)ifindex, name);
    read_sysctl("ipv4/ip_default_ttl", &settings->hop_limits[0]);
    read_sysctl(WEFT_TEXT("ipv6/conf/%s/hop_limit", name), &settings->hop_limits[1]);
    read_sysctl(WEFT_TEXT("ipv6/conf/%s/mtu", name), &settings->ipv6_mtu);
    read_sysctl("ipv4/fib_multipath_hash_policy", &settings->hash_policies[0]);
    read_sysctl("ipv6/fib_multipath_hash_policy", &settings->hash_policies[1]);
    read_sysctl("ipv4/conf/all/rp_filter", &settings->rp_filters[0]);
    read_sysctl(WEFT_TEXT("ipv4/conf/%s/rp_filter", name), &settings->rp_filters[1]);
}

static void add_boundaries(struct routing_survey *survey, const union ip_address *network,
                           uint8_t bits)
{
    if (bits == 0)
        return;
    if (survey->boundary_count + 2 > MAX_BOUNDARIES) {
        survey->by_destination = true;
        return;
    }

    const address_number size = (address_number)1 << (IP_BITS - bits);
    const address_number first = number_of(network) & -size;

    survey->boundaries[survey->boundary_count++] = first;
    survey->boundaries[survey->boundary_count++] = first + size;
}

static void add_destination(struct routing_survey *survey, const struct nlattr *attribute,
                            unsigned family, uint8_t bits)
{
    const union ip_address network = netlink_ip(attribute);

    if (attribute)
        add_boundaries(survey, &network, mapped_prefix(family, bits));
}

static int on_route(const struct nlmsghdr *message, void *data)
{
    const struct rtmsg *header = mnl_nlmsg_get_payload(message);
    struct routing_survey *survey = data;

    if (!family_is_ip(header->rtm_family))
        return MNL_CB_OK;
    add_destination(survey, netlink_find(message, sizeof *header, RTA_DST), header->rtm_family,
                    header->rtm_dst_len);
    /* A nexthop object may be a group. */
    survey->by_destination |= netlink_find(message, sizeof *header, RTA_MULTIPATH) ||
                              netlink_find(message, sizeof *header, RTA_NH_ID);
    /* The rest of a table, which may have a million routes, would add nothing. */
    return survey->by_destination ? MNL_CB_STOP : MNL_CB_OK;
}

static void add_mark(struct routing_survey *survey, uint32_t mark)
{
    for (unsigned i = 0; i < MIN(survey->mark_count, MAX_MARKS); i++)
        if (survey->marks[i] == mark)
            return;
    if (survey->mark_count < MAX_MARKS)
        survey->marks[survey->mark_count] = mark;
    survey->mark_count++;
}

static int on_rule(const struct nlmsghdr *message, void *data)
{
    const struct fib_rule_hdr *header = mnl_nlmsg_get_payload(message);
    const uint32_t mark = netlink_word(netlink_find(message, sizeof *header, FRA_FWMARK));
    const uint32_t mask = netlink_word(netlink_find(message, sizeof *header, FRA_FWMASK));
    struct routing_survey *survey = data;

    if (!family_is_ip(header->family))
        return MNL_CB_OK;
    add_destination(survey, netlink_find(message, sizeof *header, FRA_DST), header->family,
                    header->dst_len);
    survey->by_port |= netlink_find(message, sizeof *header, FRA_IP_PROTO) ||
                       netlink_find(message, sizeof *header, FRA_SPORT_RANGE) ||
                       netlink_find(message, sizeof *header, FRA_DPORT_RANGE);
    /* A rule for unmarked packets sends marked ones another way. */
    if (mark || mask)
        add_mark(survey, mark ? mark : mask);
    return MNL_CB_OK;
}

/* Only the peer's address is kept, so a few flows that IPsec would not touch are the kernel's. */
static int on_ipsec_policy(const struct nlmsghdr *message, void *data)
{
    const struct xfrm_userpolicy_info *policy = mnl_nlmsg_get_payload(message);
    const struct xfrm_selector *selector = &policy->sel;
    const bool out = policy->dir == XFRM_POLICY_OUT;
    const xfrm_address_t *address = out ? &selector->daddr : &selector->saddr;
    struct routing_survey *survey = data;
    struct prefix peers = {
        ip_from_v4(address->a4),
        mapped_prefix(selector->family, out ? selector->prefixlen_d : selector->prefixlen_s)};

    if (!out && policy->dir != XFRM_POLICY_IN)
        return MNL_CB_OK;
    /* Such a policy lets packets pass in the clear. */
    if (policy->action == XFRM_POLICY_ALLOW && !netlink_find(message, sizeof *policy, XFRMA_TMPL))
        return MNL_CB_OK;
    if (selector->family == AF_INET6)
        memcpy(&peers.network, address, sizeof peers.network);
    if (survey->selector_count < MAX_IPSEC_SELECTORS)
        survey->selectors[survey->selector_count++] = peers;
    else
        survey->all_ipsec = true;
    add_boundaries(survey, &peers.network, peers.bits);
    return MNL_CB_OK;
}

static int on_ipsec_defaults(const struct nlmsghdr *message, void *data)
{
    const struct xfrm_userpolicy_default *defaults = mnl_nlmsg_get_payload(message);
    struct routing_survey *survey = data;

    survey->all_ipsec |=
        defaults->in == XFRM_USERPOLICY_BLOCK || defaults->out == XFRM_USERPOLICY_BLOCK;
    return MNL_CB_OK;
}

static int survey_ipsec(struct routing_survey *survey)
{
    struct mnl_socket *socket = mnl_socket_open2(NETLINK_XFRM, SOCK_CLOEXEC);
    struct netlink_request request;

    if (!socket)
        return errno == EPROTONOSUPPORT ? 0 : -errno;
    netlink_begin(&request, XFRM_MSG_GETDEFAULT, 0, sizeof(struct xfrm_userpolicy_default));

    int error = netlink_exchange(socket, &request, on_ipsec_defaults, survey);

    if (!error)
        error = netlink_dump(socket, XFRM_MSG_GETPOLICY, 0, on_ipsec_policy, survey);
    mnl_socket_close(socket);
    return error;
}

/* On a socket of its own, since closing that is the only way to end a dump early. */
static int survey_tables(struct routing_survey *survey)
{
    struct mnl_socket *socket = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);

    if (!socket)
        return -errno;

    int error = netlink_dump(socket, RTM_GETRULE, sizeof(struct fib_rule_hdr), on_rule, survey);

    if (!error || error == -EOPNOTSUPP) /* a kernel may have no policy routing */
        error = netlink_dump(socket, RTM_GETROUTE, sizeof(struct rtmsg), on_route, survey);
    mnl_socket_close(socket);
    return error;
}

static int compare_numbers(const void *a, const void *b)
{
    const address_number *first = a;
    const address_number *second = b;

    return (*first > *second) - (*first < *second);
}

int routing_survey(struct routing_survey *survey, const struct routing_settings *settings)
{
    const union ip_address ipv4 = ip_from_v4(INADDR_ANY);

    memset(survey, 0, offsetof(struct routing_survey, marks));
    survey->settings = *settings;
    add_boundaries(survey, &ipv4, IPV4_MAPPED_BITS);

    int error = survey_ipsec(survey);

    if (!error)
        error = survey_tables(survey);
    /* Any policy but the default hashes a flow's ports to choose among next hops. */
    survey->by_port |=
        survey->by_destination && (settings->hash_policies[0] || settings->hash_policies[1]);
    qsort(survey->boundaries, survey->boundary_count, sizeof *survey->boundaries, compare_numbers);
    return error;
}
