#include "mcastd/loop.h"

void loop_wake_at(struct loop *loop, usec when)
{
	loop->wake_at = smaller(loop->wake_at, when);
}

bool loop_is_due(struct loop *loop, usec when)
{
	if (when > loop->now)
		loop_wake_at(loop, when);
	return when <= loop->now;
}

sd_event_source *loop_watch(struct loop *loop, int fd, int priority, sd_event_io_handler_t handler,
			    void *context)
{
	sd_event_source *source = NULL;

	sd_event_add_io(loop->event, &source, fd, EPOLLIN, handler, context);
	sd_event_source_set_priority(must_have(source), priority);
	return source;
}

sd_event_source *loop_unwatch(sd_event_source *source)
{
	if (source)
		sd_event_source_set_enabled(source, SD_EVENT_OFF);
	return sd_event_source_unref(source);
}
