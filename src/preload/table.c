/* The arrays are committed only as far as they are touched. */
#include "preload/table.h"

#include <sys/syscall.h>
#include <unistd.h>

struct file *_Atomic table[TABLE_SIZE];
static _Atomic bool own[TABLE_SIZE];
static _Atomic int end;
static pid_t owner;

static void extend_to(int fd)
{
    for (int seen = end; seen <= fd && !atomic_compare_exchange_weak(&end, &seen, fd + 1);) {
    }
}

void table_set(int fd, struct file *file)
{
    extend_to(fd);
    own[fd] = false;
    table[fd] = file;
}

int table_end(void)
{
    return end;
}

void table_mark_own(int fd)
{
    if ((unsigned)fd >= TABLE_SIZE)
        return;
    extend_to(fd);
    own[fd] = true;
}

bool table_is_own(int fd)
{
    return (unsigned)fd < TABLE_SIZE && own[fd];
}

void table_unmark_own(int fd)
{
    if (table_is_own(fd))
        own[fd] = false;
}

void table_close_own(int fd)
{
    table_unmark_own(fd);
    close(fd);
}

bool table_is_mine(void)
{
    return owner == 0 || owner == getpid();
}

void table_make_mine(void)
{
    owner = getpid();
}
