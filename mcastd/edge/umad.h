/* A port's own line to the SA, through libibumad. Nothing waits: replies arrive in the loop. */
#pragma once

#include "mcastd/core/core.h"
#include "mcastd/loop.h"

struct sa_line;

/* Returns NULL, with an errno in ERROR. PORT must outlive the line. */
struct sa_line *sa_line_open(struct loop *loop, struct core *core, const struct port_facts *port,
			     int *error);
void sa_line_close(struct sa_line *line);

/* Reads the replies that were left to gather. */
void sa_line_collect(struct sa_line *line);

void sa_line_queue(struct sa_line *line, uint32_t tid, const struct sa_request *request);

/* If anything was queued, ERROR becomes 0 or the errno of the last request. */
void sa_line_send(struct sa_line *line, int *error);
