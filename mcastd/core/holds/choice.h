/* Which interface a hold means. */
#pragma once

#include "mcastd/core/core.h"

enum choice_kind { CHOICE_FOUND, CHOICE_MISSING, CHOICE_AMBIGUOUS, CHOICE_CONTRADICTORY };

struct choice {
	enum choice_kind kind;
	struct interface *interface;
	const char *name; /* that was asked for, or the default, or "" */
	struct verdict why; /* unless it was found */
};

/* CURRENT, which may be NULL, stays the choice when a second candidate appears. */
struct choice choose_interface(const struct core *core, const struct terms *terms,
			       const struct interface *current);

/* Why the interface can never hold such a group, or NULL. */
const char *interface_rejects(const struct interface *interface, const struct terms *terms,
			      const struct address *address);
