/* A range reads back the same, and each of its groups is multicast and maps back from its MGID. */
#include "lib/mgid.h"
#include "tests/fuzz/fuzz.h"

#include <arpa/inet.h>

static void check_group(struct address address)
{
	struct mapping mapping = { LINK_INFINIBAND, PKEY_DEFAULT, SCOPE_LINK };
	struct gid mgid = mgid_map(&address, SPACE_IPOIB, &mapping);
	struct mgid_meaning meaning = mgid_decode(&mgid);
	struct range again;
	struct cause cause;
	char by_libc[INET6_ADDRSTRLEN];

	assert(!strcmp(gid_format(&mgid).text,
		       inet_ntop(AF_INET6, &mgid, by_libc, sizeof(by_libc))));
	assert(range_parse(address_format(&address).text, &again, &cause));
	assert(again.count == 1 && !address_compare(&again.first, &address));
	assert(address.kind != ADDRESS_IPV4 || !address_compare(&meaning.address, &address));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = memcpy(allocate(size + 1, 1), data, size);
	struct range range, again;
	struct cause cause;

	if (range_parse(text, &range, &cause)) {
		assert(range.count >= 1 && range.count <= RANGE_MAX);
		assert(range_parse(range_format(&range).text, &again, &cause));
		assert(again.count == range.count && !address_compare(&again.first, &range.first));
		check_group(range.first);
		check_group(range_at(&range, range.count - 1));
	} else {
		assert(text_is_printable(cause.text));
	}
	free(text);
	return 0;
}
