/* Keeping the reactors' view of the host, and the XDP program's, up to date. */
#include "xdp/host/state.h"

#include "stack/ip/path.h"
#include "xdp/host/conntrack.h"

/* iptables-legacy announces no change, so this is how long its first rule can go unnoticed. */
#define QUICK_POLL (100 * WEFT_MILLISECOND)
#define SLOW_POLL WEFT_SECOND
#define FILTERING_LINGERS (2 * SLOW_POLL)

enum { START_TRIES = 10 };

static struct claim_firewall *firewall_of(const struct host_state *state)
{
    return &state->device->claims->firewall;
}

static enum claim_scope scope_of(const struct claim_firewall *firewall)
{
    return __atomic_load_n(&firewall->scope, __ATOMIC_SEQ_CST);
}

static void set_scope(const struct host_state *state, enum claim_scope scope)
{
    __atomic_store_n(&firewall_of(state)->scope, scope, __ATOMIC_SEQ_CST);
}

/* Each UDP flow is judged again. */
static void end_epoch(struct host_state *state)
{
    __atomic_fetch_add(&firewall_of(state)->epoch, 1, __ATOMIC_SEQ_CST);
    state->epoch_ends_at = weft_after(VERDICT_LIFETIME);
}

static void begin_filtering(struct host_state *state)
{
    state->filters_until = weft_after(FILTERING_LINGERS);
    if (scope_of(firewall_of(state)) != CLAIM_JUDGE_NONE)
        return;
    end_epoch(state);
    set_scope(state, CLAIM_JUDGE_OPENINGS);
}

void host_state_note_rule_change(struct host_state *state)
{
    state->nftables_changed = true;
    begin_filtering(state);
}

/* The kernel's check of IPsec policy comes with the firewall's. */
static bool needs_filtering(const struct host_state *state)
{
    const struct claims *old = state->device->old_claims;

    return state->nftables != RULESET_EMPTY || state->legacy != RULESET_EMPTY ||
           survey_has_ipsec(&state->view.routing) || state->in_vrf ||
           (old && scope_of(&old->firewall) != CLAIM_JUDGE_NONE);
}

static const char *find_obstacle(const struct host_state *state)
{
    if (state->in_vrf)
        return "the interface is in a VRF";
    if (MAX(state->nftables, state->legacy) == RULESET_FOLLOWS_CONNECTIONS)
        return "the firewall has a rule with ct count, connlimit or synproxy";
    if (state->view.routing.mark_count > MAX_MARKS)
        return "the routing rules look for too many firewall marks";
    return NULL;
}

static void note_obstacle(struct host_state *state, const char *obstacle, int error)
{
    if (obstacle && obstacle != state->obstacle)
        weft_log(WEFT_WARNING, obstacle, "error", error ? strerror(-error) : NULL, "effect",
                 "new flows go through kernel sockets", "fix",
                 "change that, or pass --firewall off if the firewall need not judge Weft's flows");
    state->obstacle = obstacle;
}

static int apply_policy(struct host_state *state)
{
    struct host_view *view = &state->view;

    if (needs_filtering(state))
        begin_filtering(state);

    const bool filters = weft_now() < state->filters_until;
    const char *obstacle = filters ? find_obstacle(state) : NULL;
    const int error = filters && !obstacle ? sinks_open(&state->sinks, state->device) : 0;
    const bool has_conntrack = filters && (view->has_conntrack || conntrack_is_reachable());

    if (!filters)
        set_scope(state, CLAIM_JUDGE_NONE);
    if (!filters || obstacle)
        sinks_close(&state->sinks);
    note_obstacle(state, error ? "cannot take admitted packets from the kernel" : obstacle, error);
    pthread_mutex_lock(&view->lock);
    view->has_conntrack = has_conntrack;
    view->policy = (struct host_policy){
        .filters = filters,
        .routes_by_port = view->routing.by_port,
        .checks_sources =
            !filters && (state->settings.rp_filters[0] || state->settings.rp_filters[1]),
        .takes_no_flows = state->obstacle || state->gone,
    };
    pthread_mutex_unlock(&view->lock);
    return error;
}

static int read_interface(struct host_state *state)
{
    const struct xdp_device *device = state->device;
    const char *name = device->request.interface;
    struct host_view *view = &state->view;
    struct ip_config ip;
    const int error =
        netlink_read_config(state->requests, device->ifindex, &view->ip, &ip, &state->in_vrf);
    const bool started = view->ip.mtu > 0;

    if (error && (error != -ENODEV || !started))
        return error;
    if (error && !state->gone)
        weft_log(WEFT_ERROR, WEFT_TEXT("%s has gone, and only kernel sockets are served now", name),
                 "fix", "restart once it is back");
    state->gone = error;
    if (started && ip.mtu > device->max_mtu && ip.mtu != state->link_mtu)
        weft_log(WEFT_WARNING,
                 WEFT_TEXT("%s now has an MTU of %u, and Weft keeps to %u", name, ip.mtu,
                           device->max_mtu),
                 "fix", "restart");
    state->link_mtu = ip.mtu;
    ip.mtu = error ? view->ip.mtu : MIN(ip.mtu, device->max_mtu);
    ip.vlan = device->vlan;
    pthread_mutex_lock(&view->lock);
    memcpy(&view->ip, &ip, sizeof ip);
    pthread_mutex_unlock(&view->lock);
    claims_set_addresses(device->claims, &ip);
    return 0;
}

static int read_routing(struct host_state *state)
{
    routing_read_settings(&state->settings, state->device->ifindex);

    const int error = routing_survey(&state->survey, &state->settings);

    pthread_mutex_lock(&state->view.lock);
    if (!error)
        survey_copy(&state->view.routing, &state->survey);
    else
        state->view.routing.by_destination = true; /* the old boundaries may be wrong by now */
    pthread_mutex_unlock(&state->view.lock);
    return error;
}

static int read_nftables(struct host_state *state)
{
    if (!state->nftables_changed)
        return 0;
    end_epoch(state);

    const enum ruleset found = ruleset_of_nftables();

    state->nftables_changed = found == RULESET_UNKNOWN;
    state->nftables = state->nftables_changed ? MAX(state->nftables, RULESET_FILTERS) : found;
    return state->nftables_changed ? -EINTR : 0;
}

/* Returns whether it has changed. */
static bool read_legacy(struct host_state *state)
{
    const enum ruleset before = state->legacy;
    const enum ruleset found = ruleset_of_legacy_iptables();

    if (found != RULESET_UNKNOWN)
        state->legacy = found;
    return state->legacy != before;
}

int host_state_read(struct host_state *state)
{
    const int interface_error = read_interface(state);
    const int routing_error = read_routing(state);
    const int rules_error = read_nftables(state);
    const int policy_error = apply_policy(state);

    return interface_error ? interface_error
           : routing_error ? routing_error
           : rules_error   ? rules_error
                           : policy_error;
}

static bool poll_slowly(struct host_state *state)
{
    const struct routing_settings before = state->settings;

    state->slow_poll_at = weft_after(SLOW_POLL);
    routing_read_settings(&state->settings, state->device->ifindex);
    return memcmp(&before, &state->settings, sizeof before) != 0;
}

bool host_state_poll(struct host_state *state)
{
    const struct xdp_request *request = &state->device->request;
    const weft_time now = weft_now();
    const bool is_slow_poll = now >= state->slow_poll_at;
    const bool filters = state->view.policy.filters;
    bool changed = is_slow_poll && poll_slowly(state);

    if (request->firewall && (is_slow_poll || !filters))
        changed |= read_legacy(state);
    if (needs_filtering(state))
        begin_filtering(state);
    if (filters && now >= state->epoch_ends_at)
        end_epoch(state);
    if (filters && state->view.filtering_reactors == request->reactor_count)
        set_scope(state, CLAIM_JUDGE_ALL);
    state->poll_at = now + QUICK_POLL;
    return changed || filters != (now < state->filters_until);
}

void host_state_init(struct host_state *state, struct xdp_device *device)
{
    state->device = device;
    state->settings = ROUTING_DEFAULTS;
    state->nftables_changed = device->request.firewall;
    pthread_mutex_init(&state->view.lock, NULL);
    arc4random_buf(&firewall_of(state)->seed, sizeof firewall_of(state)->seed);
}

int host_state_start(struct host_state *state)
{
    int error = -EINTR;

    state->requests = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);
    if (!state->requests)
        return -errno;
    if (state->device->request.firewall) {
        state->legacy = RULESET_FILTERS; /* unless it proves to be empty */
        read_legacy(state);
    }
    for (unsigned tries = 0; tries < START_TRIES && error == -EINTR; tries++)
        error = host_state_read(state);
    /* No connection is open yet, so there is none to wait for the reactors to list. */
    if (state->view.policy.filters)
        set_scope(state, CLAIM_JUDGE_ALL);
    return error;
}

void host_state_destroy(struct host_state *state)
{
    sinks_close(&state->sinks);
    if (state->requests)
        mnl_socket_close(state->requests);
}
