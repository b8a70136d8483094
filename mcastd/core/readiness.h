/*
 * Holds a site's requests back until the SA shows the partition's broadcast group, and its joins
 * until IPoIB has joined that group. So one query, not one for each group, waits for a new SM.
 */
#pragma once

#include "mcastd/core/core.h"

/* Whether the daemon talks to the SA itself for this site. */
bool site_uses_sa(const struct site *site);

bool readiness_allows(struct core *core, struct site *site, enum phase phase);
void readiness_run(struct core *core, struct site *site);

/* ERROR is what the call to join returned. */
void readiness_note_join(struct core *core, struct site *site, int error);

void readiness_note_joined(struct site *site);

/* Has the broadcast group read again before the next request. */
void readiness_distrust(struct site *site);

/* Forgets all that was learnt. The caller reviews the site's groups. */
void readiness_reset(struct site *site);

/* A join without the SA's help failed. Returns true if the site goes back to waiting for the SA. */
bool readiness_end_bypass(struct core *core, struct site *site);
