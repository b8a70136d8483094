/* Readers that follow one job, from holder to holder. */
#include "mcastd/core/holds/holders.h"

#include <stdio.h>

struct follower *follower_open(struct core *core, const struct identity *job, int pid)
{
	struct follower *follower = allocate(1, sizeof(*follower));

	snprintf(follower->name, sizeof(follower->name), "%s", job->name);
	follower->who = (struct identity){ HOLDER_PROCESS, job->uid, pid, follower->name };
	follower->has_news = true;
	LIST_INSERT_HEAD(&core->idle_followers, follower, entry);
	return follower;
}

uint64_t core_news_count(const struct core *core)
{
	return core->follower_news;
}

bool follower_has_news(const struct follower *follower)
{
	return follower->has_news;
}

const struct holder *follower_take(struct core *core, struct follower *follower)
{
	struct identity job = { HOLDER_JOB, follower->who.uid, 0, follower->name };
	struct holder *holder = holder_find(core, &follower->who);

	follower->has_news = false;
	if (!holder)
		holder = follower->holder ? follower->holder : holder_of_job(core, &job);
	if (holder != follower->holder) {
		LIST_REMOVE(follower, entry);
		LIST_INSERT_HEAD(&holder->followers, follower, entry);
		follower->holder = holder;
	}
	return holder;
}

void follower_close(struct follower *follower)
{
	if (follower)
		LIST_REMOVE(follower, entry);
	free(follower);
}
