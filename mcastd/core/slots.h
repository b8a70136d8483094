/*
 * Newer kernels let a umad agent have 16 unanswered requests, and hold the rest back. Each copy of
 * a request keeps its slot until it is answered or the kernel times it out.
 */
#pragma once

#include "mcastd/base.h"

#define SLOTS_MAX 16

struct slots {
	unsigned count;
	uint32_t tids[SLOTS_MAX];
	usec ends[SLOTS_MAX];
};

/* When a slot is free: 0 for now. An answer may make that sooner. */
usec slots_next(struct slots *slots, usec now);
void slots_take(struct slots *slots, uint32_t tid, usec until);
void slots_release(struct slots *slots, uint32_t tid);
