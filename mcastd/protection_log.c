#include "mcastd/protection_log.h"

#include "mcastd/log.h"

/* Past so many lines in a period, groups are only counted. */
#define LINES_MAX 16
#define PERIOD (5 * SECOND)

struct protection_log {
	struct loop *loop;
	struct core *core;
	struct protection_cursor *cursor;
	usec period_ends_at;
	size_t lines, counted[PROTECTION_ENDED + 1], excess;
};

static void name_programs(const struct protection_view *view, char *text, size_t size)
{
	size_t count = 0;

	for (size_t i = 0; i < view->program_count; i++) {
		const struct program *program = &view->programs[i];

		if (program->since > view->cutoff || count++)
			continue;
		if (*program->command)
			text_append(text, size, " of %s[%d]", program->command, program->pid);
	}
	if (count > 1 && *text)
		text_append(text, size, " or %zu other%s", count - 1, plural(count - 1));
}

static void log_change(const struct protection_view *view)
{
	char subject[256] = "", programs[80] = "";

	name_programs(view, programs, sizeof(programs));
	text_append(subject, sizeof(subject), "%s:%u: %s with MLID 0x%04x%s", view->device,
		    view->port_number, gid_format(&view->group.mgid).text, view->group.mlid,
		    programs);
	if (view->shown == PROTECTION_READY)
		log_debug("%s is protected", subject);
	else if (view->shown == PROTECTION_RESTORED)
		log_info("%s is restored", subject);
	else if (view->shown == PROTECTION_CARRIED)
		log_info("%s is carried by %s", subject, gid_format(&view->carrier).text);
	else if (view->shown == PROTECTION_LOST)
		log_warning("%s is lost (%s): %s", subject, view->reason, view->detail);
	else
		log_info("%s is no longer needed", subject);
}

static void note(struct protection_log *log, const struct protection_view *view)
{
	if ((view->shown == PROTECTION_LOST && !view->reason) ||
	    (view->shown == PROTECTION_ENDED && view->cutoff == NEVER))
		return;
	if (view->shown != PROTECTION_READY && log->loop->now >= log->period_ends_at) {
		log->period_ends_at = log->loop->now + PERIOD;
		log->lines = 0;
	}
	if (view->shown == PROTECTION_READY || log->lines++ < LINES_MAX)
		log_change(view);
	else
		log->counted[view->shown]++;
}

static void log_counted(struct protection_log *log)
{
	for (enum protection_state state = PROTECTION_RESTORED; state <= PROTECTION_ENDED;
	     state++) {
		size_t count = log->counted[state];

		if (count)
			(state == PROTECTION_LOST ? log_warning : log_info)(
				"%zu more group%s of programs %s: see 'mcastctl list --protected'",
				count, plural(count), protection_name(state));
		log->counted[state] = 0;
	}
	log->lines = 0;
}

static void log_excess(struct protection_log *log)
{
	size_t excess = 0;

	for (const struct port_facts *port = NULL; (port = core_next_port(log->core, port));) {
		struct port_protection_view view = port_protection_view(log->core, port->id);

		if (view.excess && !log->excess)
			log_warning("%s:%u: at most %d groups of programs are protected on a port: "
				    "%zu more, such as %s, %s not",
				    port->device, port->number, PROTECTED_MAX, view.excess,
				    gid_format(&view.first_excess.mgid).text,
				    view.excess == 1 ? "is" : "are");
		excess += view.excess;
	}
	log->excess = excess;
}

void protection_log_run(struct protection_log *log)
{
	const struct protection *protection;

	if (log->lines > LINES_MAX && loop_is_due(log->loop, log->period_ends_at))
		log_counted(log);
	while ((protection = protection_cursor_take(log->core, log->cursor))) {
		struct protection_view view = protection_view(log->core, protection);

		note(log, &view);
	}
	if (log->lines > LINES_MAX)
		loop_wake_at(log->loop, log->period_ends_at);
	log_excess(log);
}

struct protection_log *protection_log_open(struct loop *loop, struct core *core)
{
	struct protection_log *log = allocate(1, sizeof(*log));

	log->loop = loop;
	log->core = core;
	log->cursor = protection_cursor_open(core, true);
	return log;
}

void protection_log_close(struct protection_log *log)
{
	log_counted(log);
	protection_cursor_close(log->core, log->cursor);
	free(log);
}
