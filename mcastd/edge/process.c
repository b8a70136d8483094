#include "mcastd/edge/process.h"

#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#define START_TIME_FIELD 22

struct watch {
	struct core *core;
	struct holder *holder;
	sd_event_source *source;
};

/* In clock ticks since boot, or 0. */
static uint64_t start_time(int pid)
{
	char path[32], line[1024];
	const char *field;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	file = fopen(path, "re");
	if (!file)
		return 0;
	line[fread(line, 1, sizeof(line) - 1, file)] = '\0';
	fclose(file);
	field = strrchr(line, ')'); /* the name, field 2, may hold anything */
	for (int number = 2; field && number < START_TIME_FIELD; number++)
		field = strchr(field + 1, ' ');
	return field ? strtoull(field, NULL, 10) : 0;
}

static int take_exit(sd_event_source *source, int fd, uint32_t events, void *context)
{
	const struct watch *watch = context;

	(void)source, (void)fd, (void)events;
	core_drop_holder(watch->core, watch->holder);
	return 0;
}

bool process_watch(struct loop *loop, struct core *core, struct holder *holder,
		   struct process *process, struct cause *cause)
{
	int pid = process->pid, fd;
	struct watch *watch;
	uint64_t started;

	if (pid <= 0)
		return fail(cause, "the calling process is outside the daemon's PID namespace");
	fd = (int)syscall(SYS_pidfd_open, pid, 0);
	if (fd < 0)
		return fail(cause, "cannot watch process %d: %m", pid);
	started = start_time(pid);
	if (process->started && started != process->started) {
		close(fd);
		return fail(cause, "process %d has ended", pid);
	}
	/* Where /proc is hidden the start is unknown: such a hold does not outlive the daemon. */
	process->started = started ? started : UINT64_MAX >> 1;
	watch = process->edge = allocate(1, sizeof(*watch));
	*watch = (struct watch){ core, holder, NULL };
	watch->source = loop_watch(loop, fd, SD_EVENT_PRIORITY_NORMAL, take_exit, watch);
	sd_event_source_set_io_fd_own(watch->source, true);
	return true;
}

void process_unwatch(struct process *process)
{
	struct watch *watch = process->edge;

	if (watch)
		sd_event_source_disable_unref(watch->source);
	free(watch);
}
