/* The process's offers. */
#include "takeover/offer.h"

#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <weft/log.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list offers = {&offers, &offers};

void offer_name_address(struct offer *offer, const struct endpoint *endpoint, int type)
{
    char text[WEFT_ADDRESS_TEXT_SIZE];
    struct stat file = {0};

    if (endpoint->ip.any.sa_family == AF_UNIX) {
        stat(endpoint->local.sun_path, &file);
        weft_format(offer->name, sizeof offer->name, "the Unix socket %ju:%ju",
                    (uintmax_t)file.st_dev, (uintmax_t)file.st_ino);
        return;
    }
    weft_address_format(&endpoint->ip, text);
    weft_format(offer->name, sizeof offer->name, "%s %s", type == SOCK_STREAM ? "TCP" : "UDP",
                endpoint->wildcard ? strrchr(text, ':') : text);
}

void offer_publish(struct offer *offer)
{
    pthread_mutex_lock(&lock);
    list_append(&offers, &offer->link);
    offer->listed = true;
    pthread_mutex_unlock(&lock);
}

void offer_withdraw(struct offer *offer)
{
    pthread_mutex_lock(&lock);
    if (offer->listed)
        list_remove(&offer->link);
    offer->listed = false;
    pthread_mutex_unlock(&lock);
}

static struct offer *find(const char *name)
{
    list_for_each (node, &offers) {
        struct offer *offer = container_of(node, struct offer, link);

        if (strcmp(offer->name, name) == 0)
            return offer;
    }
    return NULL;
}

static void set_state(struct offer *offer, enum offer_state next)
{
    if (offer->change)
        offer->change(offer, next);
    offer->state = next;
}

bool offers_include(const char *name)
{
    pthread_mutex_lock(&lock);

    const bool found = find(name);

    pthread_mutex_unlock(&lock);
    return found;
}

void offers_lend(const char *name, int refusal, struct loan *loan)
{
    pthread_mutex_lock(&lock);

    struct offer *offer = find(name);

    loan->error = offer && offer_is_served_here(offer) ? refusal : -ENOENT;
    if (!loan->error)
        offer->lend(offer, loan);
    if (!loan->error)
        set_state(offer, OFFER_LENT);
    pthread_mutex_unlock(&lock);
}

void offers_change(enum offer_state from, enum offer_state to)
{
    pthread_mutex_lock(&lock);
    list_for_each (node, &offers) {
        struct offer *offer = container_of(node, struct offer, link);

        if (offer->state == from)
            set_state(offer, to);
    }
    pthread_mutex_unlock(&lock);
}

void offers_outlive(void)
{
    pthread_mutex_lock(&lock);
    list_for_each (node, &offers) {
        struct offer *offer = container_of(node, struct offer, link);

        if (offer->outlive)
            offer->outlive(offer);
    }
    pthread_mutex_unlock(&lock);
}
