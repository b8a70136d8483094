#include "mcastd/core/pacer.h"

#define WINDOW_FIRST 4
#define WINDOW_MAX 64

/* The kernel sends a join again after 300 ms, so the SA's queue must stay well below that. */
#define PROMPT (150 * MS)
#define GAP_MAX (2 * SECOND)
#define PATIENCE_MIN (200 * MS)
#define PATIENCE_MAX (2 * SECOND)

void pacer_init(struct pacer *pacer)
{
	*pacer = (struct pacer){ .window = WINDOW_FIRST };
}

void pacer_restart(struct pacer *pacer)
{
	*pacer = (struct pacer){ .window = WINDOW_FIRST, .in_flight = pacer->in_flight };
}

usec pacer_next(const struct pacer *pacer, usec now)
{
	if (pacer->in_flight >= pacer->window)
		return NEVER;
	return pacer->resume_at > now ? pacer->resume_at : 0;
}

void pacer_answered(struct pacer *pacer, usec sent_at, usec now)
{
	usec delay = now - sent_at;

	if (delay < PROMPT) {
		pacer->prompt_at = now;
		pacer->gap /= 2;
		pacer->window = (unsigned)smaller(pacer->window + 1, WINDOW_MAX);
	} else if (pacer->prompt_at > sent_at + PROMPT) {
		return; /* a later request was answered promptly: this one met loss, not a queue */
	} else if (pacer->window > 1) {
		if (sent_at >= pacer->slowed_at) {
			pacer->window /= 2;
			pacer->slowed_at = now;
		}
	} else {
		pacer->gap = smaller(pacer->gap + delay - PROMPT, GAP_MAX);
	}
	pacer->delay = pacer->delay ? (3 * pacer->delay + delay) / 4 : delay;
	pacer->resume_at = pacer->window == 1 ? now + pacer->gap : 0;
}

void pacer_unanswered(struct pacer *pacer)
{
	pacer->window = 1;
}

usec pacer_patience(const struct pacer *pacer, unsigned tries)
{
	usec patience = larger(3 * pacer->delay, PATIENCE_MIN);

	return smaller(patience + patience * (tries - 1) / 4, PATIENCE_MAX);
}
