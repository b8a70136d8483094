/* What users may ask for: the options of a hold, and the daemon's settings. */
#pragma once

#include "lib/job.h"
#include "lib/values.h"
#include "mcastd/core/base.h"

#include <net/if.h>

/* Memberships in all: four ports on separate subnets, each with a full multicast table. */
#define GROUPS_MAX 65536

struct terms {
	char interface[IF_NAMESIZE]; /* empty: by partition, or the default */
	uint16_t pkey; /* 0: any */
	enum space space;
	bool send_only, require_full;
	uint8_t rate, mtu;
	enum job_kind job;
};

enum mlid_mode { MLID_AUTO, MLID_OFF, MLID_RANGE };

struct settings {
	char interface[IF_NAMESIZE];
	enum mlid_mode mlid_mode;
	uint16_t mlid_first, mlid_last;
	unsigned audit_seconds;
};

bool terms_equal(const struct terms *a, const struct terms *b);

/* The terms for one address: an IP-mapped MGID names its partition. False if they contradict. */
bool terms_for_address(const struct terms *given, const struct address *address,
		       struct terms *terms, struct cause *cause);
