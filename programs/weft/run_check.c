/* Reads the program's ELF headers, or those of a script's interpreter. */
#include "run_check.h"

#include <fcntl.h>
#include <gelf.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { MOST_INTERPRETERS = 4, FIRST_LINE_SIZE = 256 }; /* as in Linux */

static bool has_loader(Elf *elf)
{
    GElf_Phdr header;

    for (int i = 0; gelf_getphdr(elf, i, &header); i++)
        if (header.p_type == PT_INTERP)
            return true;
    return false;
}

static bool is_go(Elf *elf)
{
    GElf_Shdr header;
    size_t names;

    if (elf_getshdrstrndx(elf, &names) < 0)
        return false;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        const char *name =
            gelf_getshdr(section, &header) ? elf_strptr(elf, names, header.sh_name) : NULL;

        if (name && (strcmp(name, ".go.buildinfo") == 0 || strcmp(name, ".note.go.buildid") == 0))
            return true;
    }
    return false;
}

/* The loader then ignores LD_PRELOAD. */
static const char *privilege_obstacle(int fd)
{
    struct stat about;

    if (fstat(fd, &about) == 0 && ((about.st_mode & S_ISUID && about.st_uid != getuid()) ||
                                   (about.st_mode & S_ISGID && about.st_gid != getgid())))
        return "is setuid or setgid, so the loader would not preload Weft";
    if (getuid() != 0 && fgetxattr(fd, "security.capability", NULL, 0) > 0)
        return "has file capabilities, so the loader would not preload Weft";
    return NULL;
}

static const char *elf_obstacle(int fd)
{
    elf_version(EV_CURRENT);

    Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
    const char *obstacle = NULL;

    if (elf_kind(elf) != ELF_K_ELF)
        obstacle = NULL; /* exec says what is wrong with it */
    else if (is_go(elf))
        obstacle = "is a Go program, which makes its own system calls";
    else if (!has_loader(elf))
        obstacle = "is statically linked, so no library can be preloaded";
    else if (gelf_getclass(elf) != ELFCLASS64)
        obstacle = "is a 32-bit program, and Weft is a 64-bit library";
    else
        obstacle = privilege_obstacle(fd);
    elf_end(elf);
    return obstacle;
}

static const char *obstacle_at(const char *path, unsigned depth)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    char line[FIRST_LINE_SIZE + 1] = "";

    if (fd < 0)
        return NULL;

    const bool is_script =
        pread(fd, line, FIRST_LINE_SIZE, 0) > 2 && line[0] == '#' && line[1] == '!';
    const char *obstacle = is_script ? NULL : elf_obstacle(fd);
    char *interpreter = line + 2 + strspn(line + 2, " \t");

    close(fd);
    if (!is_script || depth == MOST_INTERPRETERS)
        return obstacle;
    interpreter[strcspn(interpreter, " \t\n")] = '\0';
    return obstacle_at(interpreter, depth + 1);
}

const char *run_obstacle(const char *path)
{
    return obstacle_at(path, 0);
}
