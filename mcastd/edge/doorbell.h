/* Tells when any process uses the RDMA device files, which costs nothing while none does. */
#pragma once

#include "mcastd/loop.h"

struct rings {
	bool called; /* rdma_cm */
	bool opened_umad, opened_verbs;
};

struct doorbell *doorbell_open(struct loop *loop);
void doorbell_close(struct doorbell *doorbell);

/* After the first ring it wakes the loop no more until the rings are taken. */
bool doorbell_has_rung(const struct doorbell *doorbell);
struct rings doorbell_take(struct doorbell *doorbell);

/* Looks for the files again. Returns 0, or why rdma_cm's cannot be watched although it is there. */
int doorbell_rewire(struct doorbell *doorbell);
