#include "mcastd/core/holds/holders.h"

#include "mcastd/core/member/feed.h"

#define LABEL_SIZE (JOB_NAME_MAX + 1024)

struct account *account_find(const struct core *core, uint32_t uid)
{
	struct account *account;

	HASH_FIND(hh, core->accounts, &uid, sizeof(uid), account);
	return account;
}

static struct account *account_enter(struct core *core, const struct identity *who)
{
	struct account *account = account_find(core, who->uid);

	if (!account) {
		account = allocate(1, sizeof(*account));
		account->uid = who->uid;
		HASH_ADD(hh, core->accounts, uid, sizeof(account->uid), account);
	}
	account->holders++;
	account->processes += who->kind == HOLDER_PROCESS;
	core->process_count += who->kind == HOLDER_PROCESS;
	return account;
}

static void account_leave(struct core *core, struct account *account, const struct identity *who)
{
	account->processes -= who->kind == HOLDER_PROCESS;
	core->process_count -= who->kind == HOLDER_PROCESS;
	if (--account->holders)
		return;
	HASH_DEL(core->accounts, account); /* NOLINT(clang-analyzer-*): uthash */
	free(account);
}

static void format_label(const struct identity *who, char label[LABEL_SIZE])
{
	label[0] = '\0';
	if (who->kind == HOLDER_CONFIG)
		text_append(label, LABEL_SIZE, "config");
	else if (who->kind == HOLDER_PROBES)
		text_append(label, LABEL_SIZE, "probes");
	else if (who->kind == HOLDER_PROCESS)
		text_append(label, LABEL_SIZE, "process:%u:%d", who->uid, who->pid);
	else
		text_append(label, LABEL_SIZE, "%s:%u", who->kind == HOLDER_JOB ? "job" : "user",
			    who->uid);
	if (who->name)
		text_append(label, LABEL_SIZE, ":%s", who->name);
}

struct holder *holder_find(const struct core *core, const struct identity *identity)
{
	struct holder *holder;
	char label[LABEL_SIZE];

	format_label(identity, label);
	HASH_FIND_STR(core->holders, label, holder);
	return holder;
}

static bool is_of_job(const struct identity *who, const struct identity *job)
{
	return who->uid == job->uid && is_runtime(who) && who->name && job->name &&
	       !strcmp(who->name, job->name);
}

struct holder *holder_of_job(const struct core *core, const struct identity *job)
{
	struct holder *own = holder_find(core, job);

	if (own || !account_find(core, job->uid))
		return own;
	FOR_EACH_HOLDER(holder, core)
		if (is_of_job(&holder->identity, job))
			return holder;
	return NULL;
}

struct holder *holder_get(struct core *core, const struct identity *identity)
{
	struct holder *holder = holder_find(core, identity);
	struct follower *follower;
	char label[LABEL_SIZE];

	if (holder)
		return holder;
	format_label(identity, label);
	holder = allocate(1, sizeof(*holder));
	holder->label = copy_text(label);
	holder->identity = *identity;
	if (identity->name)
		holder->identity.name = holder->label + strlen(label) - strlen(identity->name);
	holder->process.pid = identity->pid;
	holder->expires_at = NEVER;
	holder->account = is_runtime(identity) ? account_enter(core, identity) : NULL;
	TAILQ_INIT(&holder->holds);
	LIST_FOREACH(follower, &core->idle_followers, entry)
		if (is_of_job(identity, &follower->who))
			feed_tell(core, follower);
	HASH_ADD_KEYPTR(hh, core->holders, holder->label, strlen(label), holder);
	return holder;
}

void holder_expire_at(struct core *core, struct holder *holder, usec when)
{
	holder->expires_at = when;
	core->next_expiry = smaller(core->next_expiry, when);
}

static void forget_drops(struct holder *holder)
{
	free(holder->drops);
	holder->drops = NULL;
	holder->drop_count = 0;
}

void holder_tidy(struct core *core, struct holder *holder)
{
	struct follower *follower;

	if (!holder || !TAILQ_EMPTY(&holder->holds))
		return;
	if (core->actions->close_holder)
		core->actions->close_holder(core->context, holder, &holder->process);
	while ((follower = LIST_FIRST(&holder->followers))) {
		LIST_REMOVE(follower, entry);
		LIST_INSERT_HEAD(&core->idle_followers, follower, entry);
		follower->holder = NULL;
		feed_tell(core, follower);
	}
	if (holder->account)
		account_leave(core, holder->account, &holder->identity);
	HASH_DEL(core->holders, holder); /* NOLINT(clang-analyzer-*): it cannot follow uthash */
	forget_drops(holder);
	free(holder->label);
	free(holder);
}

bool holder_watch(struct core *core, struct holder *holder, struct cause *cause)
{
	return holder->identity.kind != HOLDER_PROCESS || holder->process.edge ||
	       core->actions->watch_process(core->context, holder, &holder->process, cause);
}

static bool extends(const struct hold_run *run, const struct hold *hold)
{
	struct address expected = range_at(&run->range, run->range.count);

	return run->range.count < RANGE_MAX && !address_compare(&expected, &hold->address) &&
	       terms_equal(&run->terms, &hold->selection->terms);
}

void holder_note_drop(const struct hold *hold)
{
	struct holder *holder = hold->holder;

	if (holder->drop_count && extends(&holder->drops[holder->drop_count - 1], hold)) {
		holder->drops[holder->drop_count - 1].range.count++;
		return;
	}
	holder->drops = grow(holder->drops, holder->drop_count, sizeof(*holder->drops));
	holder->drops[holder->drop_count++] =
		(struct hold_run){ hold->selection->terms, { hold->address, 1 }, hold->index };
}

static struct hold *first_unstored(const struct holder *holder)
{
	struct hold *hold, *first = NULL;

	TAILQ_FOREACH_REVERSE(hold, &holder->holds, hold_list, entry) {
		if (hold->is_stored)
			break;
		first = hold;
	}
	return first;
}

struct holder_changes holder_changes(const struct holder *holder)
{
	return (struct holder_changes){ holder->drops, holder->drop_count, first_unstored(holder) };
}

/* After a failure everything is stored anew, so the changes are not needed then either. */
bool holder_store(struct core *core, struct holder *holder, struct cause *cause)
{
	bool is_stored = core->actions->store_holder(core->context, holder, cause);

	for (struct hold *hold = first_unstored(holder); hold; hold = TAILQ_NEXT(hold, entry))
		hold->is_stored = true;
	forget_drops(holder);
	return is_stored;
}
