/*
 * After an SM restart IPoIB joins again on every port at once, and copies its requests until they
 * are answered. On a large fabric a few more requests tip the SA into minutes of that. Only a large
 * fabric has high LIDs, so ports with those wait for IPoIB, and then take turns by their LID.
 */
#pragma once

#include "mcastd/core/model.h"

/* Whether the port may send a request of its own now. If not, the core runs again then. */
bool crowd_allows(struct core *core, struct port *port);
