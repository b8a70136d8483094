/* What doctor can see without the daemon, and so without the SA. */
#pragma once

#include <jansson.h>

/* WHY says what is wrong with the daemon. */
json_t *host_findings(const char *why);
