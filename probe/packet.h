/* The datagrams of 'mcastctl ping'. An answer is as long as its probe, so nothing is amplified. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PROBE_SIZE 64
#define PROBE_HOST_MAX 40

struct probe {
	bool is_answer;
	uint64_t session;
	uint32_t sequence;
	char host[PROBE_HOST_MAX + 1]; /* of the sender; printable ASCII once decoded */
};

void probe_encode(const struct probe *probe, uint8_t bytes[PROBE_SIZE]);

/* False for anything that is not a probe or an answer. */
bool probe_decode(const uint8_t *bytes, size_t length, struct probe *probe);
