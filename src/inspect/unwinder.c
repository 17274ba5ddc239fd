/* libdw is shown one thread, which is whichever snapshot is being walked. */
#include "inspect/unwinder.h"

#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct unwinder {
    Dwfl *modules;
    void *descriptions; /* a tree, since libdw looks through every symbol for each name */
    const struct snapshot *snapshot;
    uint64_t *places;
    size_t count;
};

struct description {
    uint64_t place;
    char text[256];
};

static pid_t next_thread(Dwfl *modules, void *unwinder, void **thread)
{
    const bool first = !*thread;

    *thread = unwinder;
    return first ? getpid() : 0;
}

static bool read_word(Dwfl *modules, Dwarf_Addr address, Dwarf_Word *word, void *unwinder)
{
    const struct snapshot *snapshot = ((struct unwinder *)unwinder)->snapshot;

    if (address < snapshot->sp || address - snapshot->sp > snapshot->size - sizeof *word ||
        snapshot->size < sizeof *word)
        return false;
    memcpy(word, snapshot->stack + (address - snapshot->sp), sizeof *word);
    return true;
}

static bool set_registers(Dwfl_Thread *thread, void *unwinder)
{
    const struct snapshot *snapshot = ((struct unwinder *)unwinder)->snapshot;

    for (int i = 0; i < SNAPSHOT_REGISTERS; i++)
        if (snapshot->known >> i & 1)
            dwfl_thread_state_registers(thread, i, 1, &snapshot->registers[i]);
    dwfl_thread_state_register_pc(thread, snapshot->pc);
    return true;
}

struct unwinder *unwinder_new(void)
{
    /* The standard finder could ask a debuginfod server. */
    static const Dwfl_Callbacks files = {.find_elf = dwfl_linux_proc_find_elf,
                                         .find_debuginfo = dwfl_build_id_find_debuginfo};
    static const Dwfl_Thread_Callbacks threads = {.next_thread = next_thread,
                                                  .memory_read = read_word,
                                                  .set_initial_registers = set_registers};
    struct unwinder *unwinder = calloc(1, sizeof *unwinder);

    if (!unwinder || !(unwinder->modules = dwfl_begin(&files))) {
        free(unwinder);
        return NULL;
    }
    /* If these fail, as with no /proc, there are only empty backtraces and bare addresses. */
    dwfl_linux_proc_report(unwinder->modules, getpid());
    dwfl_report_end(unwinder->modules, NULL, NULL);
    dwfl_attach_state(unwinder->modules, NULL, getpid(), &threads, unwinder);
    return unwinder;
}

void unwinder_free(struct unwinder *unwinder)
{
    tdestroy(unwinder->descriptions, free);
    dwfl_end(unwinder->modules);
    free(unwinder);
}

static int note_frame(Dwfl_Frame *frame, void *argument)
{
    struct unwinder *unwinder = argument;
    Dwarf_Addr pc;
    bool interrupted;

    if (!dwfl_frame_pc(frame, &pc, &interrupted))
        return DWARF_CB_ABORT;
    unwinder->places[unwinder->count++] = pc - !interrupted;
    return unwinder->count < MOST_FRAMES ? DWARF_CB_OK : DWARF_CB_ABORT;
}

size_t unwinder_walk(struct unwinder *unwinder, const struct snapshot *snapshot,
                     uint64_t places[MOST_FRAMES])
{
    unwinder->snapshot = snapshot;
    unwinder->places = places;
    unwinder->count = 0;
    if (snapshot->known)
        dwfl_getthread_frames(unwinder->modules, getpid(), note_frame, unwinder);
    return unwinder->count;
}

/* For code of an inline wrapper in Weft's headers, the program's line that called the wrapper. */
static const char *leave_wrapper(Dwfl_Module *module, uint64_t place, const char *file, int *number)
{
    Dwarf_Addr bias;
    Dwarf_Die *unit = strstr(file, "/weft/") ? dwfl_module_addrdie(module, place, &bias) : NULL;
    Dwarf_Die *scopes = NULL;
    Dwarf_Attribute attribute;
    Dwarf_Files *files;
    Dwarf_Word index;
    Dwarf_Word line;

    if (unit && dwarf_getscopes(unit, place - bias, &scopes) > 0 &&
        strncmp(dwarf_diename(scopes) ?: "", "weft_", strlen("weft_")) == 0 &&
        dwarf_formudata(dwarf_attr(scopes, DW_AT_call_file, &attribute), &index) == 0 &&
        dwarf_formudata(dwarf_attr(scopes, DW_AT_call_line, &attribute), &line) == 0 &&
        dwarf_getsrcfiles(unit, &files, NULL) == 0) {
        file = dwarf_filesrc(files, index, NULL, NULL);
        *number = (int)line;
    }
    free(scopes);
    return file;
}

static void describe(Dwfl *modules, struct description *out)
{
    Dwfl_Module *module = dwfl_addrmodule(modules, out->place);
    Dwfl_Line *line = module ? dwfl_module_getsrc(module, out->place) : NULL;
    const char *function = module ? dwfl_module_addrname(module, out->place) : NULL;
    int number = 0;
    const char *file = line ? dwfl_lineinfo(line, NULL, &number, NULL, NULL, NULL) : NULL;
    Dwarf_Addr base = 0;
    const char *object =
        module ? dwfl_module_info(module, NULL, &base, NULL, NULL, NULL, NULL, NULL) : "";

    if (file)
        file = leave_wrapper(module, out->place, file, &number);
    weft_format(out->text, sizeof out->text, "%.120s (%s)", function ? function : "?",
                file ? WEFT_TEXT("%.100s:%d", basename(file), number)
                     : WEFT_TEXT("%.100s+%#" PRIx64, basename(object), out->place - base));
}

static int by_place(const void *a, const void *b)
{
    const uint64_t first = *(const uint64_t *)a;
    const uint64_t second = *(const uint64_t *)b;

    return (first > second) - (first < second);
}

const char *unwinder_describe(struct unwinder *unwinder, uint64_t place)
{
    struct description **known = tfind(&place, &unwinder->descriptions, by_place);

    if (known)
        return (*known)->text;

    struct description *description = malloc(sizeof *description);

    if (description)
        description->place = place;
    if (!description || !tsearch(description, &unwinder->descriptions, by_place)) {
        free(description);
        return "?";
    }
    describe(unwinder->modules, description);
    return description->text;
}
