#include "mcastd/daemon.h"

#include "mcastd/api/server.h"
#include "mcastd/core/holds/holds.h"
#include "mcastd/edge/cm.h"
#include "mcastd/edge/host.h"
#include "mcastd/edge/parking.h"
#include "mcastd/edge/process.h"
#include "mcastd/edge/responder.h"
#include "mcastd/log.h"
#include "mcastd/reload.h"
#include "mcastd/report.h"
#include "mcastd/state/journal.h"

#include <signal.h>
#include <systemd/sd-daemon.h>
#include <time.h>
#include <unistd.h>

/* A stop gives up on the SA when no group has gone for this long. */
#define STOP_PATIENCE (4 * SECOND)

struct stop_progress {
	size_t groups;
	usec at;
};

static usec read_clock(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return (usec)time.tv_sec * SECOND + (usec)time.tv_nsec / 1000;
}

bool daemon_is_due(struct daemon *daemon, usec when)
{
	if (when > daemon->core.now)
		daemon->wake_at = smaller(daemon->wake_at, when);
	return when <= daemon->core.now;
}

sd_event_source *daemon_watch(struct daemon *daemon, int fd, int priority,
			      sd_event_io_handler_t handler, void *context)
{
	sd_event_source *source = NULL;

	sd_event_add_io(daemon->event, &source, fd, EPOLLIN, handler, context);
	sd_event_source_set_priority(must_have(source), priority);
	return source;
}

static void close_holder(void *context, struct holder *holder)
{
	process_unwatch(holder);
	journal_forget_holder(context, holder);
}

static const struct core_actions actions = {
	.probe = cm_probe,
	.join = cm_join,
	.leave = cm_leave,
	.ask_sa = host_ask_sa,
	.store = journal_save_group,
	.unstore = journal_forget_group,
	.close_interface = cm_close_interface,
	.close_holder = close_holder,
};

static void begin_stop(struct daemon *daemon)
{
	log_info("stopping: leaving every group");
	sd_notify(false, "STOPPING=1");
	daemon->mode = DAEMON_STOPPING;
	server_close(daemon);
	FOR_EACH_HOLDER(holder, &daemon->core)
		holder_drop(&daemon->core, holder);
}

static int take_signal(sd_event_source *source, const struct signalfd_siginfo *info, void *context)
{
	struct daemon *daemon = context;

	(void)source;
	if (daemon->mode != DAEMON_RUNNING)
		return 0;
	if (info->ssi_signo == SIGHUP) {
		struct config rejected;

		reload(daemon, &rejected);
		config_free(&rejected);
	} else if (info->ssi_signo == SIGUSR2) {
		log_info("exiting for a restart: the state is kept");
		daemon->mode = DAEMON_EXITING;
	} else {
		begin_stop(daemon);
	}
	return 0;
}

static bool open_loop(struct daemon *daemon, struct cause *cause)
{
	static const int handled[] = { SIGTERM, SIGINT, SIGHUP, SIGUSR2 };
	int result = sd_event_new(&daemon->event);
	sigset_t blocked;

	sigemptyset(&blocked);
	for (size_t i = 0; i < COUNT_OF(handled) && result >= 0; i++) {
		sd_event_source *source = NULL;

		sigaddset(&blocked, handled[i]);
		sigprocmask(SIG_BLOCK, &blocked, NULL);
		result = sd_event_add_signal(daemon->event, &source, handled[i], take_signal,
					     daemon);
		if (result >= 0) {
			sd_event_source_set_priority(source, PRIORITY_SIGNAL);
			sd_event_source_set_floating(source, true);
			sd_event_source_unref(source);
		}
	}
	if (result >= 0)
		result = sd_event_set_watchdog(daemon->event, true);
	return result >= 0 || fail(cause, "cannot set up the event loop: %s", strerror(-result));
}

static bool start(struct daemon *daemon, struct cause *cause)
{
	core_set_settings(&daemon->core, &daemon->config.settings);
	parking_open(daemon);
	cm_open(daemon);
	report_open(daemon);
	responder_open(daemon);
	if (!open_loop(daemon, cause) || !server_open(daemon, cause) || !host_open(daemon, cause))
		return false;
	reload_apply(daemon);
	return journal_open(daemon, cause);
}

static bool has_stopped(struct daemon *daemon, struct stop_progress *progress)
{
	size_t groups = HASH_COUNT(daemon->core.members);

	if (!progress->at || groups < progress->groups)
		*progress = (struct stop_progress){ groups, daemon->core.now };
	if (!core_is_busy(&daemon->core))
		return true;
	if (!daemon_is_due(daemon, progress->at + STOP_PATIENCE))
		return false;
	log_warning("the SA does not answer: it may go on listing %zu group%s", groups,
		    plural(groups));
	return true;
}

/* Follows every event. What the core saved is stored before its requests go out. */
static void take_turn(struct daemon *daemon)
{
	usec core_wake_at;

	daemon->core.now = read_clock(CLOCK_MONOTONIC);
	daemon->wake_at = NEVER;
	daemon->turn++;
	host_run(daemon);
	core_wake_at = core_run(&daemon->core);
	daemon->wake_at = smaller(daemon->wake_at, core_wake_at);
	journal_run(daemon);
	host_send(daemon);
	host_plan(daemon);
	cm_run(daemon);
	parking_run(daemon);
	responder_run(daemon);
	report_run(daemon);
	server_run(daemon);
}

static int loop(struct daemon *daemon)
{
	usec spent = read_clock(CLOCK_THREAD_CPUTIME_ID);
	struct stop_progress progress = { 0 };

	while (daemon->mode != DAEMON_EXITING) {
		usec before = spent, now;
		int result;

		take_turn(daemon);
		if (daemon->mode == DAEMON_STOPPING && has_stopped(daemon, &progress))
			break;
		spent = read_clock(CLOCK_THREAD_CPUTIME_ID);
		daemon->longest_turn = larger(daemon->longest_turn, spent - before);
		now = read_clock(CLOCK_MONOTONIC);
		result = sd_event_prepare(daemon->event);
		if (!result)
			result = sd_event_wait(daemon->event,
					       daemon->wake_at == NEVER
						       ? UINT64_MAX
						       : larger(daemon->wake_at, now) - now);
		daemon->core.now = read_clock(CLOCK_MONOTONIC);
		if (result > 0)
			result = sd_event_dispatch(daemon->event);
		if (result < 0) {
			log_error("the event loop failed: %s", strerror(-result));
			daemon->mode = DAEMON_EXITING;
			return EXIT_FAILURE;
		}
	}
	return EXIT_SUCCESS;
}

static void finish(struct daemon *daemon)
{
	server_close(daemon);
	journal_close(daemon, daemon->mode == DAEMON_STOPPING);
	report_close(daemon);
	responder_close(daemon);
	parking_close(daemon, daemon->mode == DAEMON_STOPPING);
	core_free(&daemon->core);
	cm_close(daemon);
	host_close(daemon);
	config_free(&daemon->config);
	sd_event_unref(daemon->event);
}

int daemon_run(const struct daemon_options *options, struct config *config)
{
	struct daemon daemon = { .options = *options, .config = *config };
	struct timespec wall;
	struct cause cause;
	int status = EXIT_FAILURE;

	clock_gettime(CLOCK_REALTIME, &wall);
	core_init(&daemon.core, &actions, &daemon,
		  (uint64_t)wall.tv_nsec << 24 ^ (uint64_t)getpid());
	daemon.core.now = read_clock(CLOCK_MONOTONIC);
	if (start(&daemon, &cause)) {
		log_info("version " VERSION " is ready at %s", options->socket_path);
		sd_notify(false, "READY=1");
		status = loop(&daemon);
	} else {
		log_error("%s", cause.text);
		parking_abandon();
	}
	finish(&daemon);
	return status;
}
