/* Finding the process that has what this one wants, and borrowing from it. */
#include "takeover/predecessor.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/runtime_dir.h"

/* How long a process that is draining may outlast --drain. */
#define LATENESS (30 * WEFT_SECOND)
#define RETRY_PAUSE (10 * WEFT_MILLISECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const struct takeover_config *config;
static void (*on_found)(void);
static bool borrowing;
static _Atomic int channel = -1;
static pid_t process;

struct search {
    const char *name;
    struct loan *loan;
    int result; /* 0, or the most telling refusal so far */
    pid_t refuser;
};

void predecessor_begin(const struct takeover_config *given, void (*found)(void))
{
    config = given;
    on_found = found;
    borrowing = given->wanted;
}

int predecessor_channel(void)
{
    return channel;
}

bool predecessor_lives(void)
{
    return channel >= 0;
}

static int ask(int fd, const char *name, struct loan *loan)
{
    struct takeover_request request = {TAKEOVER_VERSION, REQUEST_LOAN, network_cookie(fd)};

    weft_format(request.arrangement, sizeof request.arrangement, "%s", config->arrangement);
    weft_format(request.name, sizeof request.name, "%s", name);

    int error = request_send(fd, &request);

    if (!error)
        error = loan_receive(fd, loan);
    return error ? error : loan->error;
}

static void ask_instance(const char *socket_name, void *argument)
{
    struct search *search = argument;
    struct problem ignored;
    pid_t peer = 0;
    const int fd = search->result ? runtime_dir_connect(socket_name, &peer, &ignored) : -1;

    if (fd < 0)
        return;

    int result = channel_prepare(fd);

    if (!result)
        result = ask(fd, search->name, search->loan);
    if (!result) {
        process = peer;
        channel = fd;
        search->result = 0;
        return;
    }
    close(fd);

    /* One that ends meanwhile has nothing. One that is silent may have nothing to do with it. */
    const bool has_nothing = result == -ENOENT || result == -ECONNRESET || result == -EPIPE;

    if (!has_nothing && search->result != -EAGAIN &&
        (search->result == -ENOENT || result != -ETIMEDOUT)) {
        search->result = result;
        search->refuser = peer;
    }
}

static const char *fix_for(int refusal, const char **cause)
{
    switch (refusal) {
    case -EBUSY:
        *cause = "another process is taking over from it";
        return "wait until that one is ready, or stop it";
    case -EXDEV:
        *cause = "it has another kind of driver, or another device";
        return "use the same --driver and --device, or stop it first";
    case -EPROTO:
        *cause = "its version of Weft hands over in another way";
        return "stop it first";
    case -EAGAIN:
        *cause = "the process that it took over from has not ended";
        return "stop that one";
    case -ETIMEDOUT:
        *cause = "it does not answer";
        return "let it run if it is stopped, or end it";
    default:
        *cause = strerror(-refusal);
        return "raise the open-file or memory limit of both";
    }
}

static int look_once(struct search *search, struct problem *problem)
{
    search->result = -ENOENT;
    if (channel < 0)
        return runtime_dir_list(RUNTIME_DIR_SUFFIX, ask_instance, search, problem);
    search->result = ask(channel, search->name, search->loan);
    search->refuser = process;
    return 0;
}

/* Returns false if a signal ended the pause. SIGHUP does not, since it stops nothing. */
static bool pause_before_retry(void)
{
    sigset_t mask;

    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    sigaddset(&mask, SIGHUP);
    return ppoll(NULL, 0, &(struct timespec){.tv_nsec = RETRY_PAUSE}, &mask) == 0;
}

static int borrow(const char *name, struct loan *loan, struct problem *problem)
{
    const weft_time deadline = time_add(weft_after(config->drain), LATENESS);
    struct search search = {name, loan};
    int error = look_once(&search, problem);
    const char *cause;

    if (!error && search.result == -EAGAIN)
        weft_log(WEFT_INFO, "waiting for the last takeover to end", "pid",
                 WEFT_TEXT("%d", search.refuser));
    while (!error && search.result == -EAGAIN && weft_now() < deadline && pause_before_retry())
        error = look_once(&search, problem);
    if (error || !search.result)
        return error;
    if (search.result == -ENOENT) {
        problem->fix = "--takeover needs a ready Weft process with the very same address, user "
                       "and WEFT_RUNTIME_DIR; stop any other first";
        return -ENOENT;
    }

    const char *fix = fix_for(search.result, &cause);

    return problem_set(problem, search.result, fix, "cannot take %s over from process %d: %s", name,
                       search.refuser, cause);
}

int offer_borrow(struct offer *offer, struct loan *loan, struct problem *problem)
{
    pthread_mutex_lock(&lock);

    const int error =
        borrowing && !offers_include(offer->name) ? borrow(offer->name, loan, problem) : -ENOENT;

    if (!error) {
        offer->state = OFFER_BORROWED;
        on_found();
    }
    pthread_mutex_unlock(&lock);
    return error;
}

void predecessor_inherit(void)
{
    pthread_mutex_lock(&lock);
    borrowing = false;
    offers_change(OFFER_BORROWED, OFFER_OWN);
    pthread_mutex_unlock(&lock);
}

void predecessor_dismiss(void)
{
    pthread_mutex_lock(&lock);
    if (channel >= 0) {
        request_send(channel, &(struct takeover_request){TAKEOVER_VERSION, REQUEST_RETIREMENT});
        weft_log(WEFT_INFO, "took over", "pid", WEFT_TEXT("%d", process));
    }
    pthread_mutex_unlock(&lock);
}

void predecessor_forget(void)
{
    pthread_mutex_lock(&lock);
    if (channel >= 0)
        close(channel);
    channel = -1;
    pthread_mutex_unlock(&lock);
}
