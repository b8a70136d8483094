#include "lib/job.h"

#include "lib/sha256.h"

#include <stdio.h>
#include <string.h>

static const char *const kind_names[] = {
	[JOB_DERIVED] = "derived",
	[JOB_IPV4] = "ipv4",
	[JOB_ASSIGNED] = "assigned",
	[JOB_FOLLOW] = "follow",
};

bool job_name_check(const char *name, struct cause *cause)
{
	if (!*name || strlen(name) > JOB_NAME_MAX)
		return fail(cause, "a job name has 1 to %d bytes, not %zu", JOB_NAME_MAX,
			    strlen(name));
	if (!text_is_printable(name))
		return fail(cause, "job name '%s' must be UTF-8 text without control characters",
			    name);
	return true;
}

struct address job_address(uint32_t uid, const char *name, unsigned index, enum job_kind kind)
{
	char message[JOB_NAME_MAX + 64];
	uint8_t digest[SHA256_SIZE];
	struct address address = { ADDRESS_IPV6, { { 0xff, 0x15 } } };

	snprintf(message, sizeof(message), "mcastd-job-1:%u:%u:%s", uid, index, name);
	sha256(message, strlen(message), digest);
	if (kind == JOB_IPV4)
		return (struct address){ ADDRESS_IPV4,
					 { { [12] = 239, digest[0], digest[1], digest[2] } } };
	memcpy(address.value.bytes + 6, digest, 10);
	return address;
}

bool job_kind_parse(const char *text, enum job_kind *kind, struct cause *cause)
{
	for (*kind = JOB_DERIVED; *kind <= JOB_FOLLOW; ++*kind)
		if (!strcmp(text, kind_names[*kind]))
			return true;
	return fail(cause,
		    "'%s' is not a kind of job group: write derived, ipv4, assigned or follow",
		    text);
}

const char *job_kind_name(enum job_kind kind)
{
	return kind_names[kind];
}
