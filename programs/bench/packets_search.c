/* The search for the highest load that loses no more than is permitted: RFC 2544, section 26.1. */
#include "packets_search.h"

#include <sys/param.h>

enum { MAX_TRIALS = 40, MAX_UNCLEAR_TRIALS = 4 };

/* Shares of the load. */
#define RESOLUTION 0.005
#define FIRST_STEP 0.01
#define CHECK_MARGIN 0.015

/* A load is a rate, or a burst's length. */
struct search {
    const struct tester *tester;
    struct offer offer;
    struct finding *found;
    bool of_bursts;
    double ceiling;
    double low;       /* the highest load that passed, or 0 */
    double high;      /* the lowest above that which failed */
    double step;      /* how far from those to try next. It grows, until halving is the shorter */
    unsigned unclear; /* trials that the tester's own shortcomings made useless */
    double most_delivered; /* the highest rate that came back in any trial */
    struct outcome last;
};

static double load_of(const struct search *search, const struct outcome *outcome)
{
    return search->of_bursts ? (double)outcome->sent : outcome_rate(outcome);
}

static double excess_loss(const struct search *search)
{
    return (double)search->last.lost - search->tester->permitted_loss * (double)search->last.sent;
}

static bool passed(const struct search *search)
{
    return search->last.sent > 0 && excess_loss(search) <= 0;
}

/* A trial is evidence only of the load that was really sent, which may be less than was asked. */
static int run(struct search *search)
{
    struct finding *found = search->found;
    const int error = search->tester->run(&search->offer, &search->last);

    if (error)
        return error;
    found->trials++;
    if (!search->of_bursts && search->last.sent > 0)
        search->most_delivered =
            MAX(search->most_delivered,
                (double)(search->last.sent - search->last.lost) / search->last.seconds);
    if (passed(search) && load_of(search, &search->last) > search->low) {
        search->low = load_of(search, &search->last);
        found->best = search->last;
        if (search->tester->keep)
            search->tester->keep();
    }
    return 0;
}

static int run_at(struct search *search, double load)
{
    if (search->of_bursts)
        search->offer.frames = (uint64_t)MAX(load, 1);
    else
        search->offer.rate = MAX(load, 1);
    return run(search);
}

/* What got through a failed trial is usually close to the limit, which saves most of the trials. */
static double next_load(struct search *search)
{
    const struct outcome *last = &search->last;
    const double step = search->step;

    search->step *= 3;
    if (search->low > 0)
        return MIN((search->low + search->high) / 2, search->low + MAX(search->low * step, 1));
    if (last->lost == last->sent)
        return search->high / 2;

    const double delivered = load_of(search, last) * (1 - excess_loss(search) / (double)last->sent);

    if (delivered < search->high / 2)
        search->step = FIRST_STEP;
    return MIN(delivered, search->high * (1 - MIN(step, 0.5)));
}

static bool may_go_on(const struct search *search)
{
    return search->found->trials < MAX_TRIALS && search->unclear < MAX_UNCLEAR_TRIALS;
}

/* A burst of n + 1 is the next above n, so nothing lies between bounds that are closer than 2. */
static bool is_narrow(const struct search *search)
{
    return search->high - search->low < MAX(RESOLUTION * search->high, 2);
}

static int narrow(struct search *search)
{
    while (!is_narrow(search) && may_go_on(search)) {
        const double before = search->low;
        const double load = next_load(search);
        const int error = run_at(search, load);

        if (error)
            return error;
        if (!passed(search))
            search->high = search->of_bursts ? (double)search->offer.frames : load;
        else if (search->low <= before || search->low + 1 < load * (1 - RESOLUTION))
            search->unclear++;
    }
    return 0;
}

/*
 * A pause of the tester or the device fails a trial that should pass, and sends the search too low.
 * So a load just above the result must fail too, by more than the tester can have caused. Returns 1
 * if it does, 0 if the search is to go on, or an error.
 */
static int confirm(struct search *search)
{
    const double load = MIN(search->low + MAX(search->low * CHECK_MARGIN, 2), search->ceiling);
    const int error = run_at(search, load);

    if (error)
        return error;
    if (!passed(search) && excess_loss(search) > (double)search->last.doubtful)
        return 1;
    if (passed(search) && search->low >= search->high) {
        search->high = search->ceiling;
        search->step = FIRST_STEP;
        return search->low >= search->ceiling * (1 - RESOLUTION);
    }
    search->unclear++;
    return 0;
}

int search_limit(const struct tester *tester, struct offer first, struct finding *found)
{
    struct search search = {tester, first, found, first.frames > 0, .step = FIRST_STEP};

    *found = (struct finding){0};

    int result = run(&search);

    found->first = search.last;
    found->at_ceiling = passed(&search);
    if (result || found->at_ceiling)
        return result;
    search.high = search.ceiling = load_of(&search, &search.last);
    while (!result && may_go_on(&search)) {
        result = narrow(&search);
        if (search.low == 0)
            return result;
        if (!result && may_go_on(&search))
            result = confirm(&search);
    }
    /* A path that carried more than the result lost frames to pauses, and not to its limit. */
    found->noisy |= result == 0 || search.most_delivered > search.low * (1 + ACCURACY / 2);
    return MIN(result, 0);
}
