/* A weft_tls: its settings, and loading and reloading its files on the task pool. */
#include <string.h>
#include <sys/stat.h>
#include <weft/pool.h>

#include "base/hash.h"
#include "fiber/scheduler.h"
#include "os/abi.h"
#include "tls/context.h"
#include "tls/reload.h"

#define DEFAULT_HANDSHAKE_TIMEOUT (10 * WEFT_SECOND)

struct weft_tls {
    struct tls_settings settings;
    weft_time reload_interval;
    weft_fiber *watcher;
    struct list link; /* in `all_tls` */

    pthread_mutex_t loading; /* never taken on a reactor; so that the last to read wins */
    uint64_t stamp;          /* of the files, when they were last tried */

    pthread_mutex_t lock; /* for `context` */
    struct tls_context *context;
};

struct load {
    weft_tls *tls;
    bool only_if_changed;
    struct problem problem;
};

enum { LOADED, UNCHANGED };

static pthread_mutex_t all_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list all_tls = {&all_tls, &all_tls};

const struct tls_settings *tls_settings_of(const weft_tls *tls)
{
    return &tls->settings;
}

struct tls_context *tls_context_of(weft_tls *tls)
{
    pthread_mutex_lock(&tls->lock);

    struct tls_context *context = tls->context;

    context->references++;
    pthread_mutex_unlock(&tls->lock);
    return context;
}

/* It changes when the file is written, replaced or removed, or a link to it is turned. */
static uint64_t stamp_file(uint64_t stamp, const char *path)
{
    struct stat status = {0};

    if (path)
        stat(path, &status);

    const uint64_t words[] = {stamp, status.st_ino, (uint64_t)status.st_size,
                              (uint64_t)status.st_ctim.tv_sec, (uint64_t)status.st_ctim.tv_nsec};

    return hash_secure_words(&(struct hash_key){0}, words, COUNT_OF(words));
}

static uint64_t stamp_files(const struct tls_settings *settings)
{
    uint64_t stamp = stamp_file(0, settings->ca_file);

    for (size_t i = 0; i < settings->identity_count; i++)
        stamp = stamp_file(stamp_file(stamp, settings->identities[i].certificate),
                           settings->identities[i].key);
    return stamp;
}

static int load_blocking(void *argument)
{
    struct load *load = argument;
    weft_tls *tls = load->tls;
    struct tls_context *fresh = NULL;
    int result = UNCHANGED;

    pthread_mutex_lock(&tls->loading);

    const uint64_t stamp = stamp_files(&tls->settings);

    if (stamp != tls->stamp || !load->only_if_changed)
        result = tls_context_new(&fresh, &tls->settings, &load->problem);
    /* A shortage is no fault of the files, so they are tried again. */
    if (result != -EMFILE && result != -ENFILE && result != -ENOMEM)
        tls->stamp = stamp;
    if (fresh) {
        struct tls_context *old = tls->context;

        pthread_mutex_lock(&tls->lock);
        tls->context = fresh;
        pthread_mutex_unlock(&tls->lock);
        tls_context_unref(old);
    }
    pthread_mutex_unlock(&tls->loading);
    return result;
}

static int load_files(struct load *load)
{
    int result = 0;
    const int error = weft_offload(load_blocking, load, &result, WEFT_FOREVER);

    if (error)
        return problem_set(&load->problem, error, "raise the limit on threads",
                           "cannot read the TLS files: %s", strerror(-error));
    return result;
}

static void report_reload(const struct load *load, int result, struct counters *counters)
{
    if (result == LOADED) {
        counters->tls_reloads++;
        weft_log(WEFT_INFO, "reloaded the TLS files");
    } else if (result < 0 && result != -ECANCELED) {
        counters->tls_reload_failures++;
        weft_log(WEFT_WARNING, "kept the old TLS files", "cause", load->problem.cause, "fix",
                 load->problem.fix);
    }
}

static int reload(weft_tls *tls, bool only_if_changed)
{
    struct counters *counters = &scheduler_for("weft_tls_reload")->counters;
    struct load load = {tls, only_if_changed};
    const int result = load_files(&load);

    report_reload(&load, result, counters);
    return MIN(result, 0);
}

void tls_reload_all(struct counters *counters)
{
    pthread_mutex_lock(&all_lock);
    list_for_each (node, &all_tls) {
        struct load load = {container_of(node, weft_tls, link)};

        report_reload(&load, load_blocking(&load), counters);
    }
    pthread_mutex_unlock(&all_lock);
}

int weft_tls_reload(weft_tls *tls)
{
    return reload(tls, false);
}

static int watch_files(void *argument)
{
    weft_tls *tls = argument;

    while (weft_sleep(tls->reload_interval) == 0)
        reload(tls, true);
    return 0;
}

static const char *mistake_in(const weft_tls_config *config, bool is_server)
{
    const bool has_identity = config->identity.certificate_file;

    if (!has_identity && (is_server || config->identity.key_file))
        return "it has no certificate file";
    if (config->more_identity_count > (is_server ? TLS_MAX_IDENTITIES - 1 : 0))
        return "a server may have 256 identities, and a client one";
    for (size_t i = 0; i < config->more_identity_count; i++)
        if (!config->more_identities[i].certificate_file)
            return "one of its identities has no certificate file";
    if (config->verify > WEFT_TLS_VERIFY_NOTHING)
        return "`verify` is not a weft_tls_verify";
    if (config->verify == WEFT_TLS_VERIFY_IF_SHOWN && !(is_server && config->ca_file))
        return "WEFT_TLS_VERIFY_IF_SHOWN is for a server with a CA file";
    if (config->never_resume && is_server)
        return "`never_resume` is for a client";
    if (config->handshake_timeout < 0 || config->reload_interval < 0)
        return "a time is negative";
    if ((config->protocols && strlen(config->protocols) > TLS_MAX_LIST) ||
        (config->ciphers && strlen(config->ciphers) > TLS_MAX_LIST))
        return "a list is longer than 1,024 bytes";
    return NULL;
}

static const char *trusted_file(const weft_tls_config *config, bool is_server)
{
    if (config->verify == WEFT_TLS_VERIFY_NOTHING)
        return NULL;
    if (config->ca_file || is_server)
        return config->ca_file;

    const char *chosen = secure_getenv(X509_get_default_cert_file_env());

    return chosen && *chosen ? chosen : X509_get_default_cert_file();
}

static bool copy_text(char **out, const char *text)
{
    return !text || (*out = strdup(text)) != NULL;
}

static bool add_identity(struct tls_settings *settings, const weft_tls_identity *given)
{
    struct identity_files *files = &settings->identities[settings->identity_count++];

    return copy_text(&files->certificate, given->certificate_file) &&
           copy_text(&files->key, given->key_file ? given->key_file : given->certificate_file);
}

static bool copy_config(struct tls_settings *settings, const weft_tls_config *config)
{
    bool copied = !config->identity.certificate_file || add_identity(settings, &config->identity);

    for (size_t i = 0; i < config->more_identity_count && copied; i++)
        copied = add_identity(settings, &config->more_identities[i]);
    settings->verify = config->verify;
    settings->never_resume = config->never_resume;
    settings->handshake_timeout =
        config->handshake_timeout ? config->handshake_timeout : DEFAULT_HANDSHAKE_TIMEOUT;
    return copied && copy_text(&settings->ca_file, trusted_file(config, settings->is_server)) &&
           copy_text(&settings->protocols, config->protocols) &&
           copy_text(&settings->ciphers, config->ciphers);
}

static int set_up(struct load *load, const weft_tls_config *config, bool is_server)
{
    const char *mistake = mistake_in(config, is_server);

    if (mistake)
        return problem_set(&load->problem, -EINVAL, "see weft_tls_config in weft/tls.h",
                           "the TLS config is wrong: %s", mistake);

    weft_tls *tls = load->tls = calloc(1, sizeof *tls);

    if (!tls)
        return problem_no_memory(&load->problem);
    list_init(&tls->link);
    pthread_mutex_init(&tls->loading, NULL);
    pthread_mutex_init(&tls->lock, NULL);
    tls->settings.is_server = is_server;
    tls->reload_interval = config->reload_interval;
    if (!copy_config(&tls->settings, config))
        return problem_no_memory(&load->problem);

    const int error = load_files(load);

    if (!error && tls->reload_interval &&
        fiber_spawn_own(&tls->watcher, "tls files", watch_files, tls) < 0)
        return problem_no_memory(&load->problem);
    return error;
}

static int tls_new(weft_tls **out, const weft_tls_config *config, bool is_server)
{
    struct load load = {0};
    const int error = set_up(&load, config, is_server);

    if (error && error != -ECANCELED)
        log_problem(WEFT_ERROR, &load.problem);
    if (error) {
        weft_tls_free(load.tls);
        return error;
    }
    pthread_mutex_lock(&all_lock);
    list_append(&all_tls, &load.tls->link);
    pthread_mutex_unlock(&all_lock);
    *out = load.tls;
    return 0;
}

static int import_and_make(weft_tls **out, const weft_tls_config *given, size_t config_size,
                           size_t identity_size, bool is_server)
{
    weft_tls_config config = {0};

    if (given)
        abi_import_nested(&config, sizeof config, sizeof config.identity, given, config_size,
                          identity_size);

    /* A count past the limit is refused later, with its cause, and its array is never read. */
    weft_tls_identity *more = abi_import_array(
        sizeof *more, config.more_identities, identity_size,
        config.more_identity_count < TLS_MAX_IDENTITIES ? config.more_identity_count : 0);

    config.more_identities = more;

    const int error = more ? tls_new(out, &config, is_server) : -ENOMEM;

    free(more);
    return error;
}

int weft_tls_server_new_sized(weft_tls **out, const weft_tls_config *config, size_t config_size,
                              size_t identity_size)
{
    return import_and_make(out, config, config_size, identity_size, true);
}

int weft_tls_client_new_sized(weft_tls **out, const weft_tls_config *config, size_t config_size,
                              size_t identity_size)
{
    return import_and_make(out, config, config_size, identity_size, false);
}

void weft_tls_free(weft_tls *tls)
{
    if (!tls)
        return;
    pthread_mutex_lock(&all_lock);
    list_remove(&tls->link);
    pthread_mutex_unlock(&all_lock);
    if (tls->watcher)
        fiber_dismiss(tls->watcher);
    tls_context_unref(tls->context);
    for (size_t i = 0; i < tls->settings.identity_count; i++) {
        free(tls->settings.identities[i].certificate);
        free(tls->settings.identities[i].key);
    }
    free(tls->settings.ca_file);
    free(tls->settings.protocols);
    free(tls->settings.ciphers);
    pthread_mutex_destroy(&tls->loading);
    pthread_mutex_destroy(&tls->lock);
    free(tls);
}
