#include "mcastd/core/terms.h"

bool terms_equal(const struct terms *a, const struct terms *b)
{
	return !strcmp(a->interface, b->interface) && a->pkey == b->pkey && a->space == b->space &&
	       a->send_only == b->send_only && a->require_full == b->require_full &&
	       a->rate == b->rate && a->mtu == b->mtu && a->mlid == b->mlid && a->job == b->job;
}

void terms_normalise(struct terms *normal, const struct terms *terms)
{
	memset(normal, 0, sizeof(*normal));
	memcpy(normal->interface, terms->interface, strnlen(terms->interface, IF_NAMESIZE - 1));
	normal->pkey = terms->pkey;
	normal->space = terms->space;
	normal->send_only = terms->send_only;
	normal->require_full = terms->require_full;
	normal->rate = terms->rate;
	normal->mtu = terms->mtu;
	normal->mlid = terms->mlid;
	normal->job = terms->job;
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

size_t terms_by_space(const struct terms *given, bool is_both, const struct address *address,
		      struct terms each[2])
{
	each[0] = each[1] = *given;
	if (!is_both || address->kind == ADDRESS_MGID)
		return 1;
	each[0].space = SPACE_IPOIB;
	each[1].space = SPACE_UDP;
	return 2;
}

const char *roce_rejects(const struct link_facts *link, const struct terms *terms,
			 const struct address *address)
{
	if (job_kind_is_assigned(terms->job))
		return "RoCE has no SA to assign a group: use a derived one, with --ipv4";
	if (address->kind == ADDRESS_MGID)
		return "RoCE has no SA, so it cannot join by MGID: give the IP group";
	if (terms->space == SPACE_IPOIB)
		return "RoCE has only the udp space";
	if (terms->rate || terms->mtu)
		return "RoCE has no SA to set a group's rate or MTU";
	if (terms->mlid)
		return "RoCE has no MLIDs";
	if (address->kind == ADDRESS_IPV6 && link->mapping.layer == LINK_ROCE_V2)
		return "rdma_cm joins only IPv4 groups on RoCE v2: give one, or --ipv4 for a job";
	return NULL;
}
