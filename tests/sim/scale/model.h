/* A large fabric: an SA with a queue, and nodes with IPoIB, a kernel and the real core. */
#pragma once

#include "mcastd/core/core.h"
#include "tests/sim/agenda.h"

#define SERVICE_TIME 50 /* microseconds: 20,000 requests a second */
#define IPOIB_JOINS 4 /* broadcast; then all hosts for IPv4 and IPv6, and solicited-node */

enum work { WORK_HELD, WORK_PROTECTED, WORK_JOB, WORK_NONE };

struct scenario {
	const char *name;
	unsigned nodes, groups_each;
	enum work work;
	enum mlid_mode mlid_mode;
	usec round_trip, deaf_for, spread; /* of the reregisters */
	unsigned loss; /* percent, each way */
	bool without_ipoib; /* whose own joins then cost the SA nothing */
	usec deadline; /* after the SA wakes; 0 for the allowance on the least time and cost */
};

struct result {
	usec ipoib_took; /* NEVER also if it is left out */
	usec took; /* NEVER if it was not done in time */
	usec busy_for, longest_wait; /* of the SA */
	uint64_t requests, dropped, tables, whole_tables;
};

/* An SM restart, or with WORK_JOB the start of a job on all nodes at once. */
struct result simulate(const struct scenario *scenario);
