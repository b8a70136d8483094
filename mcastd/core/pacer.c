#include "mcastd/core/pacer.h"

#define WINDOW_MAX 64

#define KERNEL_TIMER_SLACK (30 * MS)

/* The SA's queue must stay well below KERNEL_RESEND, or the copies of joins lengthen it further. */
#define PROMPT (110 * MS)
#define PATIENCE_MIN (200 * MS)
#define PATIENCE_MAX (2 * SECOND)

void pacer_init(struct pacer *pacer)
{
	*pacer = (struct pacer){ .window = 1 };
}

void pacer_restart(struct pacer *pacer)
{
	*pacer = (struct pacer){ .window = 1, .in_flight = pacer->in_flight };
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
 * idle for long. `make bench-sim` shows the effect of these factors.
 */
static usec rest_after(usec delay)
{
	return smaller(6 * (delay - PROMPT), 3 * delay + 600 * MS);
}

void pacer_answered(struct pacer *pacer, usec sent_at, usec now)
{
	usec delay = now - sent_at;

	pacer->answered_up_to = larger(pacer->answered_up_to, sent_at);
	if (delay < PROMPT) {
		pacer->prompt_at = now;
		pacer->window = (unsigned)smaller(pacer->window + 1, WINDOW_MAX);
	} else if (pacer->prompt_at > sent_at + PROMPT) {
		return; /* a later request was answered promptly: this one met loss, not a queue */
	} else if (sent_at >= pacer->slowed_at) {
		pacer->window = (unsigned)larger(pacer->window * PROMPT / (2 * delay), 1);
		pacer->slowed_at = now;
	}
	pacer->delay = pacer->delay ? (3 * pacer->delay + delay) / 4 : delay;
	pacer->resume_at = pacer->window == 1 ? now + rest_after(delay) : 0;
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
	return pacer->in_flight >= WINDOW_MAX / 4 ? smaller(pacer->delay, PROMPT / 2) / 4 : 0;
}

usec pacer_patience(const struct pacer *pacer, unsigned tries)
{
	usec patience = larger(3 * pacer->delay, PATIENCE_MIN);

	return smaller(patience + patience * (tries - 1) / 4, PATIENCE_MAX);
}
