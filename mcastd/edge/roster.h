/* The datagram QPs and cm_ids that this node's programs have, from one census to the next. */
#pragma once

#include "mcastd/core/core.h"
#include "mcastd/edge/resources.h"

struct roster *roster_new(void);
void roster_free(struct roster *roster);

/* A census begins, adds what it finds, and ends. */
void roster_begin(struct roster *roster);
resource_visitor roster_add;
bool roster_found_some(const struct roster *roster);
void roster_end(struct roster *roster, usec began_at, bool has_read_qps);

/* Fills in what the last census found on the port. The programs last until the next call. */
void roster_describe(struct roster *roster, const struct port_facts *port, struct census *census);
bool roster_is_empty(const struct roster *roster);
