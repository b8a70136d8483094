#include "mcastd/edge/gather.h"

void gather_begin(struct daemon *daemon, struct gathering *gathering, usec span)
{
	if (span < MS) /* the loop cannot wait for less */
		return;
	gathering->until = daemon->core.now + span;
	sd_event_source_set_enabled(gathering->source, SD_EVENT_OFF);
}

void gather_run(struct daemon *daemon, struct gathering *gathering)
{
	if (!gathering->until || !daemon_is_due(daemon, gathering->until))
		return;
	gathering->until = 0;
	sd_event_source_set_enabled(gathering->source, SD_EVENT_ON);
}
