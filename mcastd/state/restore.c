#include "mcastd/state/restore.h"

#include "mcastd/core/holds/holds.h"
#include "mcastd/edge/process.h"
#include "mcastd/log.h"
#include "mcastd/state/saved.h"
#include "mcastd/wants.h"

#include <errno.h>
#include <limits.h>
#include <unistd.h>

/* A link, so that the file stays in place until a good one replaces it. */
static void keep_aside(const char *path, const struct cause *damage)
{
	char aside[PATH_MAX];
	int result;

	for (unsigned number = 1;; number++) {
		snprintf(aside, sizeof(aside), "%s.damaged.%u", path, number);
		result = link(path, aside);
		if (!result || errno != EEXIST)
			break;
	}
	if (result && rename(path, aside))
		log_error("%s is damaged (%s), and cannot be kept aside: %m", path, damage->text);
	else
		log_error("%s is damaged (%s): it is kept as %s, and holds may be missing", path,
			  damage->text, aside);
}

static bool restore_holder(struct daemon *daemon, const struct saved_holder *saved)
{
	struct core *core = &daemon->core;
	struct holder *holder = holder_get(core, &saved->identity);
	struct cause ended;

	holder->started = saved->started;
	if (saved->expires_at <= core->now ||
	    (saved->identity.kind == HOLDER_PROCESS && !process_watch(daemon, holder, &ended))) {
		holder_tidy(core, holder);
		return false;
	}
	holder_expire_at(core, holder, saved->expires_at);
	for (size_t i = 0; i < saved->run_count; i++)
		hold_range(core, holder, &saved->runs[i].terms, &saved->runs[i].range,
			   saved->runs[i].index);
	return true;
}

bool restore(struct daemon *daemon, const char *path, const char *boot, struct cause *cause)
{
	FILE *file = fopen(path, "re");
	struct cause damage;
	struct saved saved;
	size_t holders = 0;

	if (!file)
		return errno == ENOENT || fail(cause, "cannot read the saved state %s: %m", path);
	if (!saved_read(file, &saved, &damage))
		keep_aside(path, &damage);
	fclose(file);
	if (!strcmp(saved.boot, boot)) {
		for (const struct saved_holder *holder = saved.holders; holder;
		     holder = holder->hh.next)
			holders += restore_holder(daemon, holder);
		for (const struct saved_group *group = saved.groups; group; group = group->hh.next)
			member_restore(&daemon->core, &group->stored);
		log_info("restored %zu holder%s and the MLIDs of %u group%s", holders,
			 plural(holders), HASH_COUNT(saved.groups),
			 plural(HASH_COUNT(saved.groups)));
	}
	saved_free(&saved);
	return true;
}
