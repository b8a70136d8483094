#include "mcastd/core/slots.h"

static void vacate(struct slots *slots, unsigned index)
{
	slots->count--;
	slots->tids[index] = slots->tids[slots->count];
	slots->ends[index] = slots->ends[slots->count];
}

usec slots_next(struct slots *slots, usec now)
{
	usec first_end = NEVER;

	for (unsigned i = slots->count; i--;)
		if (slots->ends[i] <= now)
			vacate(slots, i);
		else
			first_end = smaller(first_end, slots->ends[i]);
	return slots->count < SLOTS_MAX ? 0 : first_end;
}

void slots_take(struct slots *slots, uint32_t tid, usec until)
{
	slots->tids[slots->count] = tid;
	slots->ends[slots->count++] = until;
}

void slots_release(struct slots *slots, uint32_t tid)
{
	for (unsigned i = slots->count; i--;)
		if (slots->tids[i] == tid)
			vacate(slots, i);
}
