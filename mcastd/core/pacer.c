#include "mcastd/core/pacer.h"

#define WINDOW_MAX 64

#define KERNEL_TIMER_SLACK (30 * MS)

/* The SA's queue must stay well below KERNEL_RESEND, or the copies of joins lengthen it further. */
#define PROMPT (110 * MS)
#define STEADINESS 16
#define LATENCY_MAX (1500 * MS)
#define HOLD_JOINS_MAX (60 * SECOND)

/* A port that has hardly asked, and still meets such a queue, is one of a crowd. */
#define CROWD_QUEUE (40 * MS)
#define CROWD_WINDOW 2
#define CROWD_LEAD (1500 * MS)
#define PATIENCE_MIN (200 * MS)
#define PATIENCE_MAX (2 * SECOND)

void pacer_init(struct pacer *pacer)
{
	*pacer = (struct pacer){ .window = 1 };
}

void pacer_restart(struct pacer *pacer)
{
	*pacer = (struct pacer){ .window = 1,
				 .in_flight = pacer->in_flight,
				 .lid = pacer->lid,
				 .latency = pacer->latency };
}

usec pacer_next(const struct pacer *pacer, usec now)
{
	if (pacer->in_flight >= pacer->window)
		return NEVER;
	return pacer->resume_at > now ? pacer->resume_at : 0;
}

/*
 * One request from each of many nodes is already too many, so a node rests between them. A steep
 * rise holds the queue near PROMPT; a gentler one beyond lets a burst drain without leaving the SA
 * idle for long, as does the end of the rest at the port's turn. `make bench-sim` shows the effect
 * of these factors.
 */
static usec rest_after(const struct pacer *pacer, usec queue)
{
	return smaller(6 * (queue - PROMPT),
		       smaller(3 * queue, pacer->lid * TURN_A_LID) + 600 * MS);
}

/* A queue changes while this port rests. A delay that does not is the SA's own, and no overload. */
static void learn_latency(struct pacer *pacer, usec delay)
{
	usec least = smaller(delay, pacer->last_delay), most = larger(delay, pacer->last_delay);

	if (pacer->window == 1 && least >= PROMPT && least <= LATENCY_MAX &&
	    most - least <= least / STEADINESS)
		pacer->latency = least;
	pacer->latency = delay < PROMPT / 2 ? 0 : smaller(pacer->latency, delay);
	pacer->last_delay = pacer->window == 1 ? delay : 0;
}

void pacer_answered(struct pacer *pacer, usec sent_at, usec now)
{
	usec delay = now - sent_at, queue;

	learn_latency(pacer, delay);
	queue = delay - pacer->latency;
	if (queue + KERNEL_TIMER_SLACK < KERNEL_RESEND)
		pacer->jammed_since = 0;
	else if (!pacer->jammed_since)
		pacer->jammed_since = now;
	pacer->answered_up_to = larger(pacer->answered_up_to, sent_at);
	if (queue >= CROWD_QUEUE && pacer->window <= CROWD_WINDOW && !pacer_is_crowded(pacer, now))
		pacer->crowd_thins_at = now + CROWD_LEAD + queue;
	if (queue < PROMPT) {
		pacer->prompt_at = now;
		pacer->window = (unsigned)smaller(pacer->window + 1, WINDOW_MAX);
	} else if (pacer->prompt_at > sent_at + pacer->latency + PROMPT) {
		return; /* a later request was answered promptly: this one met loss, not a queue */
	} else if (sent_at >= pacer->slowed_at) {
		pacer->window = (unsigned)larger(pacer->window * PROMPT / (2 * queue), 1);
		pacer->slowed_at = now;
	}
	pacer->delay = pacer->delay ? (3 * pacer->delay + delay) / 4 : delay;
	pacer->resume_at = pacer->window == 1 ? now + rest_after(pacer, queue) : 0;
}

bool pacer_is_jammed(const struct pacer *pacer, usec now)
{
	return pacer->window == 1 && pacer->jammed_since &&
	       now < pacer->jammed_since + HOLD_JOINS_MAX;
}

bool pacer_is_crowded(const struct pacer *pacer, usec now)
{
	return pacer->crowd_thins_at && now < pacer->crowd_thins_at + 10 * CROWD_LEAD;
}

void pacer_joined(struct pacer *pacer, usec sent_at, usec now)
{
	usec delay = now - sent_at;
	bool follows_resend =
		delay >= KERNEL_RESEND && delay % KERNEL_RESEND < pacer->delay + KERNEL_TIMER_SLACK;

	/* An SA that has been prompt, and answers just after a resend, lost the earlier copies. */
	if (!follows_resend || pacer->delay >= PROMPT)
		pacer_answered(pacer, sent_at, now);
}

void pacer_unanswered(struct pacer *pacer)
{
	pacer->window = 1;
}

usec pacer_slack(const struct pacer *pacer)
{
	return pacer->in_flight >= WINDOW_MAX / 4 ? smaller(pacer->delay, PROMPT / 4) / 2 : 0;
}

usec pacer_patience(const struct pacer *pacer, unsigned tries)
{
	usec patience = larger(3 * pacer->delay, PATIENCE_MIN);

	return smaller(patience + patience * (tries - 1) / 4, PATIENCE_MAX);
}
