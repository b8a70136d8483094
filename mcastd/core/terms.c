#include "mcastd/core/terms.h"

bool terms_equal(const struct terms *a, const struct terms *b)
{
	return !strcmp(a->interface, b->interface) && a->pkey == b->pkey && a->space == b->space &&
	       a->send_only == b->send_only && a->require_full == b->require_full &&
	       a->rate == b->rate && a->mtu == b->mtu && a->job == b->job;
}

bool terms_for_address(const struct terms *given, const struct address *address,
		       struct terms *terms, struct cause *cause)
{
	uint16_t pkey = address_pkey(address);

	*terms = *given;
	if (pkey && given->pkey && pkey != given->pkey)
		return fail(cause, "%s belongs to partition 0x%04x, but 0x%04x was asked for",
			    address_format(address).text, pkey, given->pkey);
	if (pkey)
		terms->pkey = pkey;
	return true;
}
