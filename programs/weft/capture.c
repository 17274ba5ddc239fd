/* `weft capture`: it compiles the filter, and copies the instance's pcap stream out. */
#include <fcntl.h>
#include <inttypes.h>
#include <pcap/pcap.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>
#include <weft/log.h>

#include "bypass/capture/filter.h"
#include "commands.h"
#include "request.h"

static const char help[] =
    "Usage: weft capture [options] [FILTER...]\n"
    "Frames of a bypass driver, in pcap's format, until Ctrl-C. FILTER is as tcpdump's.\n\n"
    "  weft capture -w web.pcap tcp port 80\n"
    "  weft capture icmp | tcpdump -nr -\n\n"
    "  -w, --write FILE      Write there, and not to standard output\n"
    "  -c, --count COUNT     Stop after so many frames\n"
    "  -s, --snapshot SIZE   Keep only so much of each\n";

static int connection = -1;

/* The instance then sends what it still holds, and its counts. */
static void on_signal(int number)
{
    shutdown(connection, SHUT_WR);
}

static const char *append_program(char *target, const struct bpf_program *program)
{
    const uint8_t *bytes = (const uint8_t *)program->bf_insns;

    if (program->bf_len > FILTER_MAX_STEPS)
        return "it needs more than 1,024 instructions";
    for (unsigned i = 0; i < program->bf_len; i++)
        if (program->bf_insns[i].code == (BPF_JMP | BPF_JA) &&
            program->bf_insns[i].k >= program->bf_len)
            return "protochain needs a loop, which a reactor does not run";
    target = stpcpy(strchr(target, '\0'), "&filter=");
    for (size_t i = 0; i < program->bf_len * sizeof *program->bf_insns; i++)
        target += snprintf(target, sizeof "00", "%02x", bytes[i]);
    return NULL;
}

/* Returns whether the words are a filter. If not, it has said why. */
static bool append_filter(char *target, char *const *words)
{
    char *expression = NULL;
    size_t size;
    FILE *joined = open_memstream(&expression, &size);
    pcap_t *compiler = pcap_open_dead(DLT_EN10MB, UINT16_MAX);
    struct bpf_program program = {0};

    if (!joined || !compiler)
        exit(complain(EXIT_FAILURE, "out of memory"));
    for (; *words; words++)
        fprintf(joined, "%s ", *words);
    fclose(joined);

    const char *mistake = pcap_compile(compiler, &program, expression, 1, PCAP_NETMASK_UNKNOWN) < 0
                              ? pcap_geterr(compiler)
                              : append_program(target, &program);

    if (mistake)
        complain(0, "cannot use the filter: %s", mistake);
    pcap_freecode(&program);
    pcap_close(compiler);
    free(expression);
    return !mistake;
}

/* Frames hold other people's secrets, so a new file is the user's alone. */
static FILE *open_output(const char *file)
{
    const int fd = open(file, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    return fd < 0 ? NULL : fdopen(fd, "w");
}

static int copy_capture(const struct instance *instance, struct reply *reply, FILE *out)
{
    /* A second Ctrl-C ends it at once. */
    const struct sigaction action = {.sa_handler = on_signal,
                                     .sa_flags = (int)(SA_RESTART | SA_RESETHAND)};

    connection = fileno(reply->in);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
    complain(0, "capturing from process %d", instance->id);

    const int error = reply_copy(reply, out);

    if (error == -EPIPE) /* the reader has had enough */
        return EXIT_SUCCESS;
    if (error)
        return complain(EXIT_FAILURE, "process %d: %s", instance->id, reply->message);
    if (fclose(out) != 0)
        return complain(EXIT_FAILURE, "cannot write the capture: %s", strerror(errno));
    return complain(EXIT_SUCCESS, "%s", reply->message);
}

int capture_main(int argc, char **argv)
{
    static char target[128 + 2 * sizeof(struct bpf_insn) * FILTER_MAX_STEPS];
    const struct arguments arguments = arguments_read(argc, argv, "wcs*", help);
    const bool to_file = arguments.file && strcmp(arguments.file, "-") != 0;
    struct instance instance;
    struct reply reply;

    weft_format(target, sizeof target, "/capture?snapshot=%" PRIu64 "&count=%" PRIu64,
                arguments.snapshot, arguments.count ? arguments.count : UINT64_MAX);
    if (!append_filter(target, arguments.words))
        return EXIT_USAGE;
    if (!to_file && isatty(STDOUT_FILENO))
        return complain(EXIT_USAGE, "a capture is not text: pass -w FILE, or add | tcpdump -nr -");
    if (!instance_find(&instance, arguments.process))
        return EXIT_FAILURE;
    if (!instance_ask(&instance, target, USUAL_PATIENCE, &reply))
        return complain(EXIT_FAILURE, "process %d: %s", instance.id, reply.message);

    /* Only now, so that a refusal leaves an earlier capture as it was. */
    FILE *out = to_file ? open_output(arguments.file) : stdout;

    if (!out) {
        complain(0, "cannot write %s: %s", arguments.file, strerror(errno));
        fclose(reply.in);
        return EXIT_FAILURE;
    }
    return copy_capture(&instance, &reply, out);
}
