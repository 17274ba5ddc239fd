/* Joining a reactor's stack to the kernel that it shares a device with. */
#include "bypass/driver.h"
