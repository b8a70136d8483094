#include "mcastd/report.h"

#include "mcastd/log.h"

#define GROUPS_A_TURN 512
#define TALLIES_MAX 32

/* A tally is logged when nothing has been added to it for a while, or when it is this old. */
#define QUIET (300 * MS)
#define QUIET_FOR_FAILURES (2 * SECOND) /* while busy: the core diagnoses them in batches */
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
	struct loop *loop;
	struct core *core;
	struct cursor *cursor;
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
			 const struct member_view *view)
{
	struct interface_view interface = interface_view(view->interface);
	struct status status = view->status;
	bool joined = status.state == STATE_JOINED, is_rejoin = joined && view->rejoins;
	usec now = report->loop->now;
	struct tally *tally = report->tallies;

	while (tally < report->tallies + report->count &&
	       (tally->state != status.state || tally->reason != status.reason ||
		tally->is_rejoin != is_rejoin ||
		strcmp(tally->interface, interface.link->name) != 0))
		tally++;
	if (tally == report->tallies + report->count) {
		if (report->count == TALLIES_MAX)
			flush_first(report);
		tally = &report->tallies[report->count++];
		*tally = (struct tally){
			.state = status.state,
			.reason = status.reason,
			.is_rejoin = is_rejoin,
			.is_limited =
				joined && interface.partition.present && !interface.partition.full,
			.first = member_title(member),
			.began_at = now,
		};
		memcpy(tally->interface, interface.link->name, IF_NAMESIZE);
		text_append(tally->detail, sizeof(tally->detail), "%s",
			    status.reason ? status.detail : "");
	}
	tally->count++;
	tally->new_mlids += is_rejoin && !view->mlid_kept;
	tally->grown_at = now;
}

/* A change of holds alone is no news. */
static void note(struct report *report, struct membership *member)
{
	struct member_view view = member_view(member);
	struct status status = view.status;
	uint16_t mark = (uint16_t)(status.state | status.reason << 3 | view.rejoins << 8);

	if (status.state != STATE_JOINING && status.state != STATE_HIDDEN &&
	    *member_log_mark(member) != mark) {
		*member_log_mark(member) = mark;
		add_to_tally(report, member, &view);
	}
}

void report_run(struct report *report)
{
	struct membership *member;

	if (cursor_is_overrun(report->cursor)) {
		cursor_close(report->core, report->cursor);
		report->cursor = cursor_open(report->core, true);
	}
	for (int i = 0; i < GROUPS_A_TURN && (member = cursor_take(report->cursor)); i++)
		note(report, member);
	if (cursor_has_more(report->cursor))
		loop_wake_at(report->loop, report->loop->now);
	while (report->count) {
		const struct tally *oldest = &report->tallies[0];
		usec when_busy = oldest->reason ? QUIET_FOR_FAILURES : QUIET_WHILE_BUSY;
		usec quiet = core_is_busy(report->core) ? when_busy : QUIET;

		if (!loop_is_due(report->loop,
				 smaller(oldest->grown_at + quiet, oldest->began_at + AGE_MAX)))
			break;
		flush_first(report);
	}
}

struct report *report_open(struct loop *loop, struct core *core)
{
	struct report *report = allocate(1, sizeof(*report));

	report->loop = loop;
	report->core = core;
	report->cursor = cursor_open(core, true);
	return report;
}

void report_flush(struct report *report)
{
	while (report->count)
		flush_first(report);
}

void report_close(struct report *report)
{
	report_flush(report);
	cursor_close(report->core, report->cursor);
	free(report);
}
