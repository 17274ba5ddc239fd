/* Holding and freeing places for descriptors. */
#include "admin/reserve.h"

#include <fcntl.h>
#include <unistd.h>

void reserve_fill(struct reserve *reserve)
{
    for (int fd;
         reserve->count < RESERVE_SIZE && (fd = fcntl(reserve->filler, F_DUPFD_CLOEXEC, 0)) >= 0;)
        reserve->places[reserve->count++] = fd;
}

bool reserve_spend(struct reserve *reserve)
{
    if (reserve->count == 0)
        return false;
    close(reserve->places[--reserve->count]);
    return true;
}

void reserve_reclaim(struct reserve *reserve, int fd)
{
    if (reserve->count < RESERVE_SIZE && dup3(reserve->filler, fd, O_CLOEXEC) == fd)
        reserve->places[reserve->count++] = fd;
    else
        close(fd);
}
