/* What is kept of a group across a restart of the daemon. */
#pragma once

#include "mcastd/core/core.h"

struct stored_membership {
	/* The key. */
	uint64_t port_guid;
	uint16_t pkey;
	enum space space;
	struct gid mgid;
	bool is_job_assigned;

	bool send_only, lost;
	uint16_t mlid;
	uint8_t mtu, rate;
	uint32_t generation, fingerprint;

	struct gid assigned_mgid;
	uint64_t birth;
	bool is_owner, published;
};

struct stored_membership member_to_store(const struct membership *member);

/*
 * Call after the holds are restored. A group that nobody holds any more is cleared from the SA.
 * Returns false if no interface fits the memory: forget_group will then never be called for it.
 */
bool member_restore(struct core *core, const struct stored_membership *stored);
