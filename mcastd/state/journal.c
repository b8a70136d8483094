#include "mcastd/state/journal.h"

#include "mcastd/core/holds/holds.h"
#include "mcastd/core/member/table.h"
#include "mcastd/lock.h"
#include "mcastd/log.h"
#include "mcastd/state/restore.h"
#include "mcastd/state/saved.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#define PIECE (64 << 10)
#define SLACK (256 << 10)
#define RETRY (2 * SECOND)

/* There is no fsync: the state is void after a reboot anyway. */
struct journal {
	char path[PATH_MAX], boot[40];
	int fd; /* -1 while the file is behind, and only a rewrite can catch up */
	int lock;
	struct buffer pending;
	size_t size, rewritten_size;
	usec retry_at;
};

static bool write_out(int fd, struct buffer *buffer, size_t *size)
{
	while (buffer_length(buffer)) {
		ssize_t written = write(fd, buffer->data + buffer->start, buffer_length(buffer));

		if (written < 0)
			return false;
		*size += (size_t)written;
		buffer_consume(buffer, (size_t)written);
	}
	return true;
}

static bool write_all_state(struct daemon *daemon, int fd, size_t *size)
{
	struct buffer *out = &daemon->journal->pending;

	saved_write_header(out, daemon->journal->boot);
	FOR_EACH_HOLDER(holder, &daemon->core)
		if (holder_is_runtime(holder))
			saved_write_holder(out, holder, false);
	FOR_EACH_MEMBER(member, &daemon->core) {
		struct stored_membership stored = member_to_store(member);

		if (member->saved)
			saved_write_group(out, &stored, false);
		if (buffer_length(out) > PIECE && !write_out(fd, out, size))
			return false;
	}
	return write_out(fd, out, size);
}

static bool rewrite(struct daemon *daemon)
{
	struct journal *journal = daemon->journal;
	char draft[PATH_MAX + 8];
	size_t size = 0;
	int fd, error;

	snprintf(draft, sizeof(draft), "%s.new", journal->path);
	fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600);
	if (fd >= 0 && write_all_state(daemon, fd, &size) && !rename(draft, journal->path)) {
		if (journal->fd >= 0)
			close(journal->fd);
		else if (journal->retry_at)
			log_info("the state is being saved again");
		journal->fd = fd;
		journal->size = journal->rewritten_size = size;
		journal->retry_at = 0;
		return true;
	}
	error = errno;
	buffer_clear(&journal->pending);
	if (fd >= 0)
		close(fd);
	unlink(draft);
	errno = error;
	return false;
}

static void fall_behind(struct daemon *daemon)
{
	struct journal *journal = daemon->journal;
	int error = errno;

	if (!journal->retry_at)
		log_error("cannot write %s: %m; requests that change holds will fail",
			  journal->path);
	if (journal->fd >= 0) {
		if (ftruncate(journal->fd, (off_t)journal->size))
			log_error("%s now ends in half a line: %m", journal->path);
		close(journal->fd);
	}
	buffer_clear(&journal->pending);
	journal->fd = -1;
	journal->retry_at = daemon->core.now + RETRY;
	errno = error;
}

static bool flush(struct daemon *daemon)
{
	struct journal *journal = daemon->journal;
	size_t size = journal->size;

	if (journal->fd < 0 && rewrite(daemon))
		return true;
	if (journal->fd >= 0 && write_out(journal->fd, &journal->pending, &size)) {
		journal->size = size;
		return true;
	}
	fall_behind(daemon);
	return false;
}

static struct journal *current(void *context)
{
	struct journal *journal = ((struct daemon *)context)->journal;

	return journal && journal->fd >= 0 ? journal : NULL;
}

bool journal_save_holder(struct daemon *daemon, const struct holder *holder, struct cause *cause)
{
	if (current(daemon))
		saved_write_holder(&daemon->journal->pending, holder, false);
	return flush(daemon) ||
	       fail(cause, "cannot save the change in %s: %m", daemon->journal->path);
}

void journal_forget_holder(void *context, const struct holder *holder)
{
	if (current(context) && holder_is_runtime(holder))
		saved_write_holder(&current(context)->pending, holder, true);
}

static void note_group(void *context, const struct membership *member, bool is_gone)
{
	struct stored_membership stored = member_to_store(member);

	if (current(context))
		saved_write_group(&current(context)->pending, &stored, is_gone);
}

void journal_save_group(void *context, const struct membership *member)
{
	note_group(context, member, false);
}

void journal_forget_group(void *context, const struct membership *member)
{
	note_group(context, member, true);
}

void journal_run(struct daemon *daemon)
{
	struct journal *journal = daemon->journal;
	/* A rewrite is a long turn, so it waits for a calm moment if it can. */
	size_t limit = (journal->rewritten_size + SLACK) * (core_is_busy(&daemon->core) ? 64 : 2);

	if (journal->fd < 0 ? journal->retry_at <= daemon->core.now
			    : buffer_length(&journal->pending) > 0)
		flush(daemon);
	if (journal->fd < 0)
		daemon_is_due(daemon, journal->retry_at);
	else if (journal->size > limit && !rewrite(daemon))
		journal->rewritten_size = journal->size;
}

static void read_boot_id(char *boot, int size)
{
	FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");

	if (!file || !fgets(boot, size, file))
		snprintf(boot, (size_t)size, "unknown");
	boot[strcspn(boot, "\n")] = '\0';
	if (file)
		fclose(file);
}

bool journal_open(struct daemon *daemon, struct cause *cause)
{
	struct journal *journal = allocate(1, sizeof(*journal));

	journal->fd = -1;
	snprintf(journal->path, sizeof(journal->path), "%s/state", daemon->options.state_dir);
	read_boot_id(journal->boot, sizeof(journal->boot));
	journal->lock = lock_beside(journal->path, cause);
	if (journal->lock >= 0 && restore(daemon, journal->path, journal->boot, cause)) {
		daemon->journal = journal;
		return true;
	}
	if (journal->lock >= 0)
		close(journal->lock);
	free(journal);
	return false;
}

void journal_close(struct daemon *daemon, bool forget_all)
{
	struct journal *journal = daemon->journal;

	if (!journal)
		return;
	if (forget_all)
		unlink(journal->path);
	else
		flush(daemon);
	if (journal->fd >= 0)
		close(journal->fd);
	close(journal->lock);
	buffer_clear(&journal->pending);
	free(journal);
	daemon->journal = NULL;
}
