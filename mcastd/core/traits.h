/* What a port has found out about its SA since the last reset. */
#pragma once

#include "mcastd/base.h"

enum answer { ANSWER_UNKNOWN, ANSWER_YES, ANSWER_NO };

struct sa_traits {
	enum answer grants_mlid, honours_scope, answers_tables, routes_multicast;
	unsigned group_limit; /* of the daemon's groups, past which the SA is silent; 0 if none is
				 known */
	unsigned mlid_capacity; /* of the port's switch; 0 if not known */
	usec latency; /* of an answer when nothing queues; 0 if it is too short to matter */
	bool is_bypassed; /* it answers the kernel but not the daemon */
};
