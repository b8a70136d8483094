/* Measures the core's pacing: an SM restart or a job's start on large, slow or lossy fabrics. */
#include "tests/sim/scale/model.h"

#include <inttypes.h>
#include <stdio.h>

#define ALLOWANCE 1.5
#define JOB_REQUESTS_MAX 4
#define HEADING "%-52s %7s %7s %6s %9s %6s %6s %6s\n"

static double fewest_requests(const struct scenario *scenario)
{
	bool has_sets = scenario->work == WORK_PROTECTED || scenario->mlid_mode != MLID_OFF;

	return (double)scenario->nodes * (scenario->groups_each * (has_sets ? 2 : 1) +
					  (scenario->without_ipoib ? 0 : IPOIB_JOINS));
}

static bool measure(const struct scenario *scenario)
{
	struct result result = simulate(scenario);
	double fewest = fewest_requests(scenario), least = fewest * SERVICE_TIME;
	double limit = scenario->deadline ? (double)scenario->deadline : ALLOWANCE * least;
	double cost = (double)result.requests / fewest;
	bool met = (double)result.took <= limit && (scenario->deadline || cost <= ALLOWANCE);
	char seconds[16] = "never", ratio[16] = "-", ipoib[16] = "-";

	if (result.took != NEVER)
		snprintf(seconds, sizeof(seconds), "%.3f", (double)result.took / SECOND);
	if (result.took != NEVER && !scenario->deadline)
		snprintf(ratio, sizeof(ratio), "%.2f", (double)result.took / least);
	if (result.ipoib_took != NEVER)
		snprintf(ipoib, sizeof(ipoib), "%.1f", (double)result.ipoib_took / SECOND);
	printf("%-52s %7s %7.3f %6s %9" PRIu64 " %6.2f %6.2f %6s  %s\n", scenario->name, seconds,
	       limit / SECOND, ratio, result.requests, cost, (double)result.longest_wait / SECOND,
	       ipoib,
	       scenario->work == WORK_NONE ? "(no daemon)"
	       : met			   ? "ok"
					   : "MISSED");
	return met || scenario->work == WORK_NONE;
}

/* The worst case over every moment at which the SA could wake in the first two seconds. */
static bool measure_waking(void)
{
	struct scenario scenario = { "", 1, 1, .round_trip = MS, .without_ipoib = true };
	const usec limit = 200 * MS;
	usec worst = 0;

	for (; scenario.deaf_for <= 2 * SECOND; scenario.deaf_for += 5 * MS)
		worst = larger(worst, simulate(&scenario).took);
	printf("%-52s %7.3f %7.3f %38s %s\n", "1 x 1, SA deaf for up to 2 s: the worst",
	       (double)worst / SECOND, (double)limit / SECOND, "",
	       worst <= limit ? "ok" : "MISSED");
	return worst <= limit;
}

static bool measure_job(unsigned nodes, usec spread)
{
	struct result result = simulate(
		&(struct scenario){ "", nodes, 1, WORK_JOB, .round_trip = 100, .spread = spread });
	double each = (double)result.requests / nodes;
	bool met = result.took != NEVER && each <= JOB_REQUESTS_MAX && !result.whole_tables;

	printf("A job starts on %u nodes within %g s: %.2f requests a node (target %d), %" PRIu64
	       " tables, %.1f s  %s\n",
	       nodes, (double)spread / SECOND, each, JOB_REQUESTS_MAX, result.whole_tables,
	       (double)result.took / SECOND, met ? "ok" : "MISSED");
	return met;
}

static bool measure_size(const char *size, unsigned nodes, bool without_ipoib)
{
	static const struct scenario kinds[] = {
		{ "IPoIB alone", .work = WORK_NONE },
		{ "x 8 held", .groups_each = 8 },
		{ "x 8 held, mlid = off", .groups_each = 8, .mlid_mode = MLID_OFF },
		{ "x 8 protected", .groups_each = 8, .work = WORK_PROTECTED },
	};
	bool met = true;

	for (size_t i = without_ipoib; i < COUNT_OF(kinds); i++) {
		struct scenario scenario = kinds[i];
		char name[64];

		snprintf(name, sizeof(name), "%s %s%s", size, scenario.name,
			 without_ipoib ? ", IPoIB left out" : "");
		scenario.name = name;
		scenario.nodes = nodes;
		scenario.round_trip = 100;
		scenario.without_ipoib = without_ipoib;
		met &= measure(&scenario);
	}
	return met;
}

/* A table costs the SA a dozen joins, which it cannot spare while all ports are joining again. */
static bool restart_needs_no_table(void)
{
	struct result result =
		simulate(&(struct scenario){ "", 3000, 8, WORK_PROTECTED, .round_trip = 100 });
	bool met = result.took != NEVER && !result.tables;

	printf("An SM restart on 3000 nodes with protected groups: %" PRIu64 " tables  %s\n",
	       result.tables, met ? "ok" : "FAILED");
	return met;
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{ "10,000 x 8, reregistered over 2 s", 10000, 8, .round_trip = 100,
		  .spread = 2 * SECOND },
		{ "10,000 x 8, SA deaf for 1 s", 10000, 8, .round_trip = 100, .deaf_for = SECOND },
		{ "3,000 x 8", 3000, 8, .round_trip = 100 },
		{ "1,000 x 64", 1000, 64, .round_trip = 100 },
		{ "1 x 1,000, answers in 1 ms", 1, 1000, .round_trip = MS, .deadline = 150 * MS },
		{ "1 x 1,000, answers in 100 ms", 1, 1000, .round_trip = 100 * MS,
		  .deadline = 10 * SECOND },
		{ "1 x 500, answers in 300 ms", 1, 500, .round_trip = 300 * MS,
		  .deadline = 14400 * MS },
		{ "1 x 200, 30% lost each way", 1, 200, .round_trip = MS, .loss = 30,
		  .without_ipoib = true, .deadline = 10 * SECOND },
		{ "20 x 200, 30% lost each way", 20, 200, .round_trip = MS, .loss = 30,
		  .without_ipoib = true, .deadline = 20 * SECOND },
	};
	bool met = true;

	if (argc > 1 && !strcmp(argv[1], "--test"))
		return !restart_needs_no_table();
	setlinebuf(stdout);
	printf("Simulated: an SM restart, with an SA that answers %u requests a second.\n" HEADING,
	       (unsigned)(SECOND / SERVICE_TIME), "nodes x groups", "seconds", "target", "/least",
	       "requests", "/least", "queue", "IPoIB");
	for (size_t i = 0; i < COUNT_OF(scenarios); i++)
		met &= measure(&scenarios[i]);
	met &= measure_waking();
	met &= measure_job(10000, 0);
	met &= measure_job(10000, SECOND);
	for (int without_ipoib = 0; without_ipoib < 2; without_ipoib++) {
		met &= measure_size("10,000", 10000, without_ipoib);
		if (argc > 1 && !strcmp(argv[1], "--quick"))
			continue;
		met &= measure_size("30,000", 30000, without_ipoib);
		met &= measure_size("48,000", 48000, without_ipoib);
	}
	return !met;
}
