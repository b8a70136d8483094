/* The clocks. The daemon keeps time on the monotonic one, and tells people by the calendar. */
#pragma once

#include "mcastd/base.h"

#include <time.h>

usec clock_read(clockid_t clock);

/* Microseconds since 1970 at a point on the monotonic clock. */
usec clock_to_calendar(usec when);
