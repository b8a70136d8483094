#include "mcastd/edge/process.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#define START_TIME_FIELD 22

struct watch {
	struct core *core;
	struct holder *holder;
	sd_event_source *source;
};

static bool read_file(int pid, const char *name, char *text, size_t size)
{
	char path[48];
	ssize_t length;
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	length = read(fd, text, size - 1);
	close(fd);
	text[length > 0 ? length : 0] = '\0';
	return length > 0;
}

/* In clock ticks since boot, or 0. */
static uint64_t start_time(int pid)
{
	char line[1024];
	const char *field;

	if (!read_file(pid, "stat", line, sizeof(line)))
		return 0;
	field = strrchr(line, ')'); /* the name, field 2, may hold anything */
	for (int number = 2; field && number < START_TIME_FIELD; number++)
		field = strchr(field + 1, ' ');
	return field ? strtoull(field, NULL, 10) : 0;
}

static usec monotonic_time(uint64_t ticks)
{
	usec since_boot = ticks * SECOND / (usec)sysconf(_SC_CLK_TCK);
	usec now = clock_read(CLOCK_MONOTONIC), asleep = clock_read(CLOCK_BOOTTIME) - now;

	return since_boot - smaller(since_boot, asleep);
}

struct program process_describe(int thread)
{
	struct program program = { .pid = thread };
	const char *group, *user;
	char text[1024];

	/* The kernel escapes the name in this file, so no line of it can be forged. */
	if (!thread || !read_file(thread, "status", text, sizeof(text)))
		return program;
	group = strstr(text, "\nTgid:");
	user = strstr(text, "\nUid:");
	if (!group || !user)
		return program;
	program.pid = (int)strtol(group + strlen("\nTgid:"), NULL, 10);
	program.uid = (uint32_t)strtoul(user + strlen("\nUid:"), NULL, 10);
	program.since = monotonic_time(start_time(thread));
	if (read_file(program.pid, "comm", text, sizeof(text)))
		snprintf(program.command, sizeof(program.command), "%.*s",
			 (int)smaller(strlen(text) - 1, sizeof(program.command) - 1), text);
	return program;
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
