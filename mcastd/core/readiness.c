#include "mcastd/core/readiness.h"

#include "mcastd/core/diagnosis.h"
#include "mcastd/core/query.h"
#include "mcastd/core/site.h"

#define TRUST (60 * SECOND)

/* IPoIB is often this late after an SM restart, which is not worth a report. */
#define IPOIB_GRACE (2 * SECOND)
#define SILENCES_TO_BYPASS 3
#define MANY_GROUPS 100

bool site_uses_sa(const struct site *site)
{
	return port_can_ask(site->port) && !site->readiness.bypass;
}

static void set_trouble(struct core *core, struct site *site, const struct verdict *trouble)
{
	if (verdict_equal(&site->trouble, trouble))
		return;
	site->trouble = *trouble;
	site_review(core, site);
}

void readiness_distrust(struct site *site)
{
	site->readiness.trusted_until = 0;
}

void readiness_reset(struct site *site)
{
	query_cancel(site->readiness.query);
	site->readiness = (struct readiness){ 0 };
	site->trouble = (struct verdict){ 0 };
}

/* Tries again after a share of the time that the wait has lasted: soon at first, then rarely. */
static usec back_off(struct core *core, usec since, usec least, usec most)
{
	return core->now + core_jitter(core, clamp((core->now - since) / 8, least, most));
}

/*
 * Some SAs may answer only the kernel. IPoIB being ready shows that, unless the SA has died, which
 * is the likelier cause if it has answered since the port was last reset.
 */
static void consider_bypass(struct core *core, struct site *site)
{
	struct readiness *readiness = &site->readiness;

	if (site->retired || site->port->heard_at || core->actions->probe(core->context, site))
		readiness->silences = 0;
	else if (++readiness->silences >= SILENCES_TO_BYPASS)
		readiness->bypass = true;
	if (!readiness->bypass)
		return;
	readiness->bypassed_at = core->now;
	site_review(core, site);
}

static void end_bypass(struct core *core, struct site *site)
{
	struct readiness *readiness = &site->readiness;

	readiness->bypass = readiness->bypass_works = readiness->must_recheck = false;
	readiness->silences = 0;
	site_review(core, site);
}

bool readiness_end_bypass(struct core *core, struct site *site)
{
	if (!site->readiness.bypass || site->readiness.bypass_works)
		return false;
	end_bypass(core, site);
	return true;
}

void readiness_note_joined(struct site *site)
{
	struct readiness *readiness = &site->readiness;

	readiness->must_recheck |= readiness->bypass && !readiness->bypass_works;
	readiness->bypass_works = readiness->bypass;
}

static void take_broadcast(struct core *core, const struct query *query,
			   const struct sa_reply *reply)
{
	const struct group_record *record = reply_group(reply);
	struct site *site = query->subject;
	struct readiness *readiness = &site->readiness;
	struct verdict trouble;

	readiness->query = NULL;
	if (reply->outcome == SA_ABORTED || (readiness->bypass && !record))
		return;
	trouble = diagnose_broadcast(&site->link, &site->port->facts, reply);
	if (record) {
		readiness->broadcast = *record;
		readiness->has_broadcast = true;
	}
	if (!trouble.reason) {
		readiness->trusted_until = core->now + TRUST;
		readiness->failing_since = 0;
		readiness->silences = 0;
		if (readiness->unready_since && readiness->unready_since + IPOIB_GRACE <= core->now)
			trouble = diagnose_unready(&site->link, &site->port->facts, true,
						   readiness->unready_error);
		set_trouble(core, site, &trouble);
		return;
	}
	if (!readiness->failing_since)
		readiness->failing_since = query->sent_at[0];
	readiness->ask_at = back_off(core, readiness->failing_since, 200 * MS, 8 * SECOND);
	set_trouble(core, site, &trouble);
	if (!record)
		consider_bypass(core, site);
}

static bool must_ask(struct core *core, const struct site *site)
{
	const struct readiness *readiness = &site->readiness;

	if (!port_can_ask(site->port) || site->retired || site->obstacle.reason || readiness->query)
		return false;
	if (readiness->bypass)
		return readiness->must_recheck;
	return site_count(site, PHASE_PLACE, PHASE_CLAIM) &&
	       readiness->trusted_until <= core->now && core_is_due(core, readiness->ask_at);
}

static enum query_style query_style(const struct site *site)
{
	if (site->readiness.failing_since)
		return QUERY_SINGLE;
	return site_count(site, PHASE_RECLAIM_URGENT, PHASE_RECLAIM) >= MANY_GROUPS
		       ? QUERY_VERY_EAGER
		       : QUERY_EAGER;
}

void readiness_run(struct core *core, struct site *site)
{
	struct readiness *readiness = &site->readiness;
	struct sa_request request = { .operation = SA_GET_GROUP };

	if (readiness->bypass && site->port->heard_at > readiness->bypassed_at)
		end_bypass(core, site);
	if (!must_ask(core, site))
		return;
	readiness->must_recheck = false;
	request.group.mgid = mgid_broadcast(&site->link.mapping);
	readiness->ask_at = 0;
	readiness->query =
		query_start(core, site->port, query_style(site), &request, take_broadcast, site);
}

bool readiness_allows(struct core *core, struct site *site, enum phase phase)
{
	const struct readiness *readiness = &site->readiness;
	bool is_join = phase == PHASE_JOIN || phase == PHASE_JOIN_URGENT;

	if (site->retired || site->obstacle.reason)
		return phase == PHASE_ERRAND && port_can_ask(site->port);
	if (site_uses_sa(site) && readiness->trusted_until <= core->now)
		return false;
	return is_join ? core_is_due(core, readiness->probe_at) : !site->port->facts.umad_error;
}

void readiness_note_join(struct core *core, struct site *site, int error)
{
	struct readiness *readiness = &site->readiness;
	struct verdict trouble;

	if (!error) {
		readiness->unready_since = 0;
		if (site->trouble.reason && (!readiness->bypass || readiness->bypass_works))
			set_trouble(core, site, &(struct verdict){ 0 });
		return;
	}
	if (!readiness->unready_since)
		readiness->unready_since = core->now;
	readiness->unready_error = error;
	readiness->probe_at = back_off(core, readiness->unready_since, 10 * MS, 2 * SECOND);
	core->moves++;
	if (readiness_end_bypass(core, site) || core->now < readiness->unready_since + IPOIB_GRACE)
		return;
	if (site_uses_sa(site)) {
		/* The SA's record tells why; it is read again as long as the wait lasts. */
		readiness->trusted_until =
			smaller(readiness->trusted_until,
				site->trouble.reason ? core->now + 4 * SECOND : 0);
		return;
	}
	trouble = diagnose_unready(&site->link, &site->port->facts, false, error);
	set_trouble(core, site, &trouble);
}
