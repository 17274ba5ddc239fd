/* What shutdown needs of the servers that were started from a reactor. */
#pragma once

#include "net/net.h"

/* Ends the first wait of each weft_server_wait. */
void servers_wake(struct net *net);

/* Whether no listener of this reactor has a connection, not even an idle one. */
bool listeners_are_empty(const struct net *net);

/* Frees those that the program never waited for. */
void servers_free(struct net *net);
