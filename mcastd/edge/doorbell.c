#include "mcastd/edge/doorbell.h"

#include <errno.h>
#include <glob.h>
#include <sys/inotify.h>
#include <unistd.h>

#define FOLDER "/dev/infiniband"

struct doorbell {
	sd_event_source *source;
	int fd, error;
	int folder_watch, cm_watch;
	int *umad_watches;
	size_t umad_count;
	bool has_rung;
};

static int ring(sd_event_source *source, int fd, uint32_t events, void *context)
{
	struct doorbell *doorbell = context;

	(void)fd, (void)events;
	doorbell->has_rung = true;
	return sd_event_source_set_enabled(source, SD_EVENT_OFF);
}

struct doorbell *doorbell_open(struct loop *loop)
{
	struct doorbell *doorbell = allocate(1, sizeof(*doorbell));

	doorbell->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	if (doorbell->fd < 0)
		doorbell->error = errno;
	else
		doorbell->source =
			loop_watch(loop, doorbell->fd, SD_EVENT_PRIORITY_NORMAL, ring, doorbell);
	return doorbell;
}

void doorbell_close(struct doorbell *doorbell)
{
	if (!doorbell)
		return;
	loop_unwatch(doorbell->source);
	if (doorbell->fd >= 0)
		close(doorbell->fd);
	free(doorbell->umad_watches);
	free(doorbell);
}

/* Once only, so that a busy server's calls queue nothing. */
static void watch_calls(struct doorbell *doorbell)
{
	doorbell->cm_watch = inotify_add_watch(doorbell->fd, FOLDER "/rdma_cm",
					       IN_MODIFY | IN_CLOSE_WRITE | IN_ONESHOT);
}

/* Writes to umad would include our own queries, and each would lead to the next. */
static void watch_opens(struct doorbell *doorbell)
{
	glob_t found;

	doorbell->umad_count = 0;
	if (glob(FOLDER "/u[mv]*", GLOB_NOSORT, NULL, &found))
		return;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		int watch = inotify_add_watch(doorbell->fd, found.gl_pathv[i],
					      IN_OPEN | IN_CLOSE_WRITE);

		if (!strstr(found.gl_pathv[i], "/umad"))
			continue;
		doorbell->umad_watches =
			grow(doorbell->umad_watches, doorbell->umad_count, sizeof(int));
		doorbell->umad_watches[doorbell->umad_count++] = watch;
	}
	globfree(&found);
}

int doorbell_rewire(struct doorbell *doorbell)
{
	if (doorbell->fd < 0)
		return doorbell->error;
	doorbell->folder_watch = inotify_add_watch(doorbell->fd, FOLDER, IN_CREATE | IN_ATTRIB);
	watch_opens(doorbell);
	watch_calls(doorbell);
	return doorbell->cm_watch < 0 && errno != ENOENT ? errno : 0;
}

bool doorbell_has_rung(const struct doorbell *doorbell)
{
	return doorbell->has_rung;
}

static bool is_umad(const struct doorbell *doorbell, int watch)
{
	for (size_t i = 0; i < doorbell->umad_count; i++)
		if (doorbell->umad_watches[i] == watch)
			return true;
	return false;
}

/* Returns whether the folder may have changed. */
static bool take_event(const struct doorbell *doorbell, const struct inotify_event *event,
		       struct rings *rings)
{
	if (event->mask & IN_Q_OVERFLOW) {
		*rings = (struct rings){ true, true, true };
		return true;
	}
	if (event->wd == doorbell->folder_watch)
		return true;
	if (event->wd == doorbell->cm_watch)
		rings->called = true;
	else if (is_umad(doorbell, event->wd))
		rings->opened_umad = true;
	else
		rings->opened_verbs |= (event->mask & IN_OPEN) != 0;
	return false;
}

struct rings doorbell_take(struct doorbell *doorbell)
{
	char events[4096] __attribute__((aligned(__alignof__(struct inotify_event))));
	struct rings rings = { 0 };
	bool must_rewire = false;
	ssize_t length;

	if (!doorbell->has_rung)
		return rings;
	do {
		length = read(doorbell->fd, events, sizeof(events));
		for (ssize_t at = 0; at < length;) {
			const struct inotify_event *event = (const void *)(events + at);

			must_rewire |= take_event(doorbell, event, &rings);
			at += (ssize_t)(sizeof(*event) + event->len);
		}
	} while (length > (ssize_t)sizeof(events) / 2);
	if (must_rewire)
		doorbell_rewire(doorbell);
	else if (rings.called)
		watch_calls(doorbell);
	doorbell->has_rung = false;
	sd_event_source_set_enabled(doorbell->source, SD_EVENT_ON);
	return rings;
}
