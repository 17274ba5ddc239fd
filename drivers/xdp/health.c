/* The rules for each fault. Each needs more than one sample, so that no race looks like one. */
#include "xdp/health.h"

enum { UNHEARD_LIMIT = 2, STUCK_LIMIT = 3, STRIKE_LIMIT = 3, STRIKES_FORGOTTEN_AFTER = 60 };

static bool is_deaf(struct health *health, const struct health_sample *sample)
{
    const bool heard = sample->arrived != health->last.arrived;
    const bool deaf = !heard && health->unheard >= UNHEARD_LIMIT;

    health->unheard = heard ? 0 : health->unheard + (sample->redirected - health->last.redirected);
    return deaf;
}

static bool is_stuck(struct health *health, const struct health_sample *sample)
{
    const bool waited = sample->has_link && health->last.submitted != health->last.taken &&
                        sample->taken == health->last.taken;

    health->stuck_for = waited ? health->stuck_for + 1 : 0;
    return health->stuck_for >= STUCK_LIMIT;
}

static bool keeps_losing_long_frames(struct health *health, const struct health_sample *sample)
{
    if (sample->cut != health->last.cut || sample->overlong != health->last.overlong) {
        health->clean_for = 0;
        return ++health->strikes >= STRIKE_LIMIT;
    }
    if (++health->clean_for >= STRIKES_FORGOTTEN_AFTER)
        health->strikes = 0;
    return false;
}

enum fault health_judge(struct health *health, const struct health_sample *sample)
{
    enum fault fault = FAULT_NONE;

    if (!health->has_sample)
        health->has_sample = true;
    else if (is_deaf(health, sample))
        fault = FAULT_DEAF;
    else if (is_stuck(health, sample))
        fault = FAULT_STUCK;
    else if (keeps_losing_long_frames(health, sample))
        fault = sample->cut != health->last.cut ? FAULT_CUT : FAULT_MERGED;
    health->last = *sample;
    return fault;
}
