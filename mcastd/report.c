#include "mcastd/report.h"

#include "mcastd/core/member/feed.h"
#include "mcastd/core/member/table.h"
#include "mcastd/log.h"

#define GROUPS_A_TURN 512
#define TALLIES_MAX 32

/* A tally is logged when nothing has been added to it for a while, or when it is this old. */
#define QUIET (300 * MS)
#define QUIET_WHILE_BUSY (5 * SECOND)
#define AGE_MAX (30 * SECOND)

struct tally {
	char interface[IF_NAMESIZE];
	enum state state;
	enum reason reason;
	bool is_rejoin, is_limited;
	size_t count, new_mlids;
	struct address_text first;
	char detail[sizeof(((struct verdict *)0)->detail)];
	usec began_at, grown_at;
};

struct report {
	struct cursor cursor;
	struct tally tallies[TALLIES_MAX];
	size_t count;
};

static void log_tally(const struct tally *tally)
{
	char subject[160] = "";

	text_append(subject, sizeof(subject), "%s%s", tally->interface,
		    *tally->interface ? ": " : "");
	if (tally->count == 1)
		text_append(subject, sizeof(subject), "%s", tally->first.text);
	else
		text_append(subject, sizeof(subject), "%zu groups (%s and others)", tally->count,
			    tally->first.text);
	if (tally->reason)
		log_warning("%s %s (%s): %s", subject, state_name(tally->state),
			    reason_name(tally->reason), tally->detail);
	else if (tally->is_rejoin && tally->new_mlids)
		log_warning("%s joined again, %zu with a new MLID: programs must attach again",
			    subject, tally->new_mlids);
	else if (tally->is_rejoin)
		log_info("%s joined again with the same MLID", subject);
	else if (tally->is_limited)
		log_warning(
			"%s joined as a limited (partial) member, which reaches only full members",
			subject);
	else
		log_info("%s %s", subject, state_name(tally->state));
}

static void flush_first(struct report *report)
{
	log_tally(&report->tallies[0]);
	memmove(report->tallies, report->tallies + 1, --report->count * sizeof(*report->tallies));
}

static void add_to_tally(struct report *report, const struct membership *member,
			 struct status status, usec now)
{
	const struct interface *interface = member->key.interface;
	bool joined = status.state == STATE_JOINED, is_rejoin = joined && member->rejoins;
	struct tally *tally = report->tallies;

	while (tally < report->tallies + report->count &&
	       (tally->state != status.state || tally->reason != status.reason ||
		tally->is_rejoin != is_rejoin ||
		strcmp(tally->interface, interface->link.name) != 0))
		tally++;
	if (tally == report->tallies + report->count) {
		if (report->count == TALLIES_MAX)
			flush_first(report);
		tally = &report->tallies[report->count++];
		*tally = (struct tally){
			.state = status.state,
			.reason = status.reason,
			.is_rejoin = is_rejoin,
			.is_limited = joined && interface->partition.present &&
				      !interface->partition.full,
			.first = member_title(member),
			.began_at = now,
		};
		memcpy(tally->interface, interface->link.name, IF_NAMESIZE);
		text_append(tally->detail, sizeof(tally->detail), "%s",
			    status.reason ? status.detail : "");
	}
	tally->count++;
	tally->new_mlids += is_rejoin && !member->mlid_kept;
	tally->grown_at = now;
}

/* A change of holds alone is no news. */
static void note(struct report *report, struct membership *member, usec now)
{
	struct status status = member_status(member);
	uint16_t mark = (uint16_t)(status.state | status.reason << 3 | member->rejoins << 8);

	if (status.state != STATE_JOINING && status.state != STATE_HIDDEN &&
	    member->logged != mark) {
		member->logged = mark;
		add_to_tally(report, member, status, now);
	}
}

void report_run(struct daemon *daemon)
{
	struct report *report = daemon->report;
	struct core *core = &daemon->core;
	struct membership *member;

	if (report->cursor.overrun) {
		cursor_close(core, &report->cursor);
		cursor_open(core, &report->cursor, true);
	}
	for (int i = 0; i < GROUPS_A_TURN && (member = cursor_take(&report->cursor)); i++)
		note(report, member, core->now);
	if (report->cursor.next)
		daemon->wake_at = core->now;
	while (report->count) {
		const struct tally *oldest = &report->tallies[0];
		usec quiet = core_is_busy(core) && !oldest->reason ? QUIET_WHILE_BUSY : QUIET;

		if (!daemon_is_due(daemon,
				   smaller(oldest->grown_at + quiet, oldest->began_at + AGE_MAX)))
			break;
		flush_first(report);
	}
}

void report_open(struct daemon *daemon)
{
	daemon->report = allocate(1, sizeof(*daemon->report));
	cursor_open(&daemon->core, &daemon->report->cursor, true);
}

void report_flush(struct daemon *daemon)
{
	while (daemon->report->count)
		flush_first(daemon->report);
}

void report_close(struct daemon *daemon)
{
	report_flush(daemon);
	cursor_close(&daemon->core, &daemon->report->cursor);
	free(daemon->report);
}
