/* The rules that turn evidence into a reason, its cause and its remedy. They never guess. */
#pragma once

#include "mcastd/core/facts.h"
#include "mcastd/core/reason.h"
#include "mcastd/core/records.h"

struct evidence {
	const struct link_facts *link;
	const struct port_facts *port;
	enum space space;
	const struct gid *mgid;
	bool asked_sa; /* if not, the records below are not known */
	const struct group_record *broadcast;
	const struct group_record *record; /* NULL if the SA shows no such group */
	bool has_set;
	enum sa_outcome set_outcome;
	uint16_t set_status;
};

/* From this host alone. PORT may be NULL. These two give REASON_NONE if nothing is wrong. */
struct verdict diagnose_link(const struct link_facts *link, const struct port_facts *port);
struct verdict diagnose_broadcast(const struct link_facts *link, const struct port_facts *port,
				  const struct sa_reply *reply);

/* rdma_cm will not start a join, with ERROR. */
struct verdict diagnose_unready(const struct link_facts *link, const struct port_facts *port,
				bool broadcast_is_fine, int error);
struct verdict diagnose_silence(const struct port_facts *port);
struct verdict diagnose_no_tables(void);
struct verdict diagnose_refusal(const struct evidence *evidence);
struct verdict diagnose_assignment_refusal(const struct evidence *evidence);
