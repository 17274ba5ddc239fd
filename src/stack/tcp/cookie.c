/*
 * SYN cookies (RFC 4987, section 3.6). The low byte holds the peer's options, so they do not depend
 * on timestamps. The other 24 bits authenticate it, the flow, the peer's number and the time.
 */
#include "stack/tcp/internal.h"

enum { MSS_BITS = 0x07, SACK_BIT = 0x08, SHIFT_POSITION = 4, NO_SCALING = 15, OPTION_BITS = 0xff };

/* Those of the least MTUs, tunnels, PPPoE and Ethernet in both families, and jumbo frames. */
static const uint16_t sizes[MSS_BITS + 1] = {TCP_MIN_MSS, 536, 1220, 1360, 1400, 1440, 1460, 8940};

static uint32_t seal(const struct stack *stack, uint64_t flow_hash, uint32_t peer_initial,
                     uint64_t period, uint32_t packed)
{
    const uint64_t words[] = {flow_hash, peer_initial, period, packed};

    return ((uint32_t)hash_secure_words(&stack->config.secret, words, COUNT_OF(words)) &
            ~(uint32_t)OPTION_BITS) |
           packed;
}

static uint64_t current_period(const struct stack *stack)
{
    return (uint64_t)stack->now >> COOKIE_PERIOD_BITS;
}

uint32_t cookie_make(const struct stack *stack, uint64_t flow_hash, uint32_t peer_initial,
                     struct syn_options options)
{
    uint32_t packed = MSS_BITS;

    while (packed > 0 && sizes[packed] > options.mss)
        packed--;
    packed |= options.sack ? SACK_BIT : 0;
    packed |= (uint32_t)(options.scaling ? options.shift : NO_SCALING) << SHIFT_POSITION;
    return seal(stack, flow_hash, peer_initial, current_period(stack), packed);
}

bool cookie_open(const struct stack *stack, uint64_t flow_hash, uint32_t peer_initial,
                 uint32_t cookie, struct syn_options *options)
{
    const uint32_t packed = cookie & OPTION_BITS;
    const uint8_t shift = (uint8_t)(packed >> SHIFT_POSITION);

    *options = (struct syn_options){
        .mss = sizes[packed & MSS_BITS],
        .shift = shift == NO_SCALING ? 0 : shift,
        .scaling = shift != NO_SCALING,
        .sack = packed & SACK_BIT,
    };
    return cookie == seal(stack, flow_hash, peer_initial, current_period(stack), packed) ||
           cookie == seal(stack, flow_hash, peer_initial, current_period(stack) - 1, packed);
}
