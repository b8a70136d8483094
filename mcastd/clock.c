#include "mcastd/clock.h"

usec clock_read(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return (usec)time.tv_sec * SECOND + (usec)time.tv_nsec / 1000;
}

/* The two clocks cannot be read at once, so an answer changes only when the calendar is set. */
usec clock_to_calendar(usec when)
{
	static usec offset;
	usec now = clock_read(CLOCK_REALTIME) - clock_read(CLOCK_MONOTONIC);

	if (larger(now, offset) - smaller(now, offset) > SECOND / 2)
		offset = now;
	return when + offset;
}
