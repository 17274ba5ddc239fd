/* All of Weft's core. Calls return 0 or a count, or a negative errno. */
#pragma once

#include <weft/address.h>
#include <weft/affinity.h>
#include <weft/chan.h>
#include <weft/colour.h>
#include <weft/conn.h>
#include <weft/continuation.h>
#include <weft/dump.h>
#include <weft/fiber.h>
#include <weft/file.h>
#include <weft/foreign.h>
#include <weft/frames.h>
#include <weft/group.h>
#include <weft/hash.h>
#include <weft/log.h>
#include <weft/overload.h>
#include <weft/poll.h>
#include <weft/pool.h>
#include <weft/program.h>
#include <weft/reactor.h>
#include <weft/resolve.h>
#include <weft/scope.h>
#include <weft/server.h>
#include <weft/sync.h>
#include <weft/time.h>
#include <weft/udp.h>
