/* Drives the core through seeded histories of faults, and checks that it converges after each. */
#include "tests/sim/world.h"

#include <inttypes.h>
#include <sanitizer/common_interface_defs.h>
#include <signal.h>
#include <stdarg.h>
#include <unistd.h>

#define HISTORIES 10000
#define STEPS_MAX 60
#define AUDIT_SECONDS 40

/* A stale ServiceRecord's lease, a renewal, and the longest back-off. */
#define TIME_TO_CONVERGE (180 * SECOND)
#define TIME_TO_LEAVE (60 * SECOND)
#define WALL_SECONDS_MAX 10

struct world world;

void trace(const struct node *node, const char *format, ...)
{
	va_list arguments;

	printf("%11.6f %c ", (double)now / SECOND, node ? 'A' + node->number : '-');
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	putchar('\n');
}

void violation(const struct node *node, const char *format, ...)
{
	va_list arguments;

	if (world.failed)
		return;
	world.failed = true;
	printf("FAILED --seed %" PRIu64 " node %c: ", world.seed, 'A' + node->number);
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	putchar('\n');
}

/* NOLINTBEGIN(bugprone-signal-handler,cert-sig30-c): the process is about to end anyway */
static void report_death(void)
{
	printf("FAILED --seed %" PRIu64 ": a crash or an endless loop\n", world.seed);
}

static void report_hang(int signal_number)
{
	(void)signal_number;
	__sanitizer_print_stack_trace();
	report_death();
	_exit(1);
}
/* NOLINTEND(bugprone-signal-handler,cert-sig30-c) */

static void start_world(void)
{
	TAILQ_INIT(&world.requests);
	TAILQ_INIT(&world.replies);
	world.node_count = 2 + pick(NODES_MAX - 1);
	world.lateness = chance(50) ? pick(30) : 0;
	world.sa.ignores_scope = chance(25);
	sa_wipe(false);
	FOR_EACH_NODE(node) {
		host_start(node, (unsigned)(node - world.nodes));
		node->settings = (struct settings){ .mlid_mode = chance(20) ? MLID_OFF : MLID_AUTO,
						    .mlid_first = 0xc400,
						    .mlid_last = 0xc403,
						    .audit_seconds = AUDIT_SECONDS };
		TRACE(node, "umad error %d, mlid mode %u", node->port.umad_error,
		      node->settings.mlid_mode);
		daemon_start(node);
	}
}

static void drop_everything(void)
{
	TRACE(NULL, "STEP every hold is dropped");
	FOR_EACH_NODE(node) {
		FOR_EACH_IN(wish, node->wishes, WISHES_MAX)
			daemon_drop(node, wish);
		kernel_leave_all(node, OWNER_OTHER_PROGRAM);
		daemon_run(node);
	}
}

static bool run_history(uint64_t seed, bool tracing)
{
	static const usec pauses[] = { MS, 10 * MS, 300 * MS, 2 * SECOND, 8 * SECOND };

	memset(&world, 0, sizeof(world));
	world.seed = seed;
	world.tracing = tracing;
	alarm(WALL_SECONDS_MAX);
	agenda_start(seed);
	start_world();
	for (unsigned steps = 1 + pick(STEPS_MAX); steps--;) {
		agenda_run(pick(pauses[pick(COUNT_OF(pauses))]));
		take_random_step();
	}
	end_faults();
	agenda_run(TIME_TO_CONVERGE);
	while (!TAILQ_EMPTY(&world.requests) || !TAILQ_EMPTY(&world.replies))
		agenda_run(10 * MS);
	FOR_EACH_NODE(node)
		check_converged(node);
	drop_everything();
	agenda_run(TIME_TO_LEAVE);
	FOR_EACH_NODE(node) {
		watcher_check(node);
		check_empty(node);
	}
	FOR_EACH_NODE(node)
		daemon_stop(node, true);
	wire_free();
	return !world.failed;
}

int main(int argc, char **argv)
{
	bool replay = argc == 3 && !strcmp(argv[1], "--seed");
	bool counted = argc == 3 && !strcmp(argv[1], "--count");
	uint64_t number = argc == 3 ? strtoull(argv[2], NULL, 10) : HISTORIES;
	unsigned passed = 0, failed = 0;

	if (argc > 1 && !replay && !counted) {
		fprintf(stderr, "usage: %s [--seed N | --count N]\n", argv[0]);
		return 2;
	}
	setlinebuf(stdout);
	signal(SIGALRM, report_hang);
	signal(SIGABRT, report_hang);
	__sanitizer_set_death_callback(report_death);
	for (uint64_t seed = replay ? number : 1; seed <= number; seed++)
		*(run_history(seed, replay) ? &passed : &failed) += 1;
	printf("sim: %u passed, %u failed\n", passed, failed);
	return failed != 0;
}
