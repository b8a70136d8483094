#include "lib/mgid.h"
#include "tests/unit/unit.h"

static void assert_maps(const char *text, enum space space, struct mapping mapping,
			const char *mgid)
{
	struct range range = range_of(text);
	struct gid mapped = mgid_map(&range.first, space, &mapping);

	assert_string_equal(gid_format(&mapped).text, mgid);
}

TEST(infiniband_maps_as_the_kernel_does)
{
	static const struct {
		const char *text;
		uint16_t pkey;
		uint8_t scope;
		const char *ipoib, *udp;
	} rows[] = {
		{ "224.0.0.1", 0xffff, 2, "ff12:401b:ffff::1", "ff12:4001:ffff::1" },
		{ "224.0.0.0", 0xffff, 2, "ff12:401b:ffff::", "ff12:4001:ffff::" },
		{ "239.1.2.3", 0xffff, 2, "ff12:401b:ffff::f01:203", "ff12:4001:ffff::f01:203" },
		{ "239.1.2.3", 0x0001, 2, "ff12:401b:8001::f01:203", "ff12:4001:8001::f01:203" },
		{ "239.1.2.3", 0x8001, 5, "ff15:401b:8001::f01:203", "ff15:4001:8001::f01:203" },
		{ "239.129.2.3", 0xffff, 2, "ff12:401b:ffff::f81:203", "ff12:4001:ffff::f81:203" },
		{ "234.1.2.3", 0xffff, 2, "ff12:401b:ffff::a01:203", "ff12:4001:ffff::a01:203" },
		{ "239.255.255.255", 0xffff, 2, "ff12:401b:ffff::fff:ffff",
		  "ff12:4001:ffff::fff:ffff" },
		{ "ff02::1", 0xffff, 2, "ff12:601b:ffff::1", "ff12:6001:ffff::1" },
		{ "ff05::1", 0xffff, 2, "ff12:601b:ffff::1", "ff12:6001:ffff::1" },
		{ "ff02::1:ff12:3456", 0x8001, 2, "ff12:601b:8001::1:ff12:3456",
		  "ff12:6001:8001::1:ff12:3456" },
		{ "ff3e:30:2001:db8:1:2:3:4", 0xffff, 2, "ff12:601b:ffff:db8:1:2:3:4",
		  "ff12:6001:ffff:db8:1:2:3:4" },
		{ "ip:ff12:401b:8001::1", 0xffff, 2, "ff12:601b:ffff::1", "ff12:6001:ffff::1" },
		{ "ip:ff02:a01b::1", 0xffff, 2, "ff12:601b:ffff::1", "ff12:6001:ffff::1" },
		{ "ip:ff15:a01b::7", 0xffff, 2, "ff12:601b:ffff::7", "ff15:a01b::7" },
		{ "ff12:401b:8001::1", 0xffff, 2, "ff12:401b:8001::1", "ff12:401b:8001::1" },
	};

	for (size_t i = 0; i < COUNT_OF(rows); i++) {
		struct mapping mapping = { LINK_INFINIBAND, rows[i].pkey, rows[i].scope };

		assert_maps(rows[i].text, SPACE_IPOIB, mapping, rows[i].ipoib);
		assert_maps(rows[i].text, SPACE_UDP, mapping, rows[i].udp);
	}
}

TEST(roce_has_its_own_mapping)
{
	struct mapping v1 = { .layer = LINK_ROCE_V1 }, v2 = { .layer = LINK_ROCE_V2 };

	assert_maps("239.1.2.3", SPACE_UDP, v1, "ff0e::ffff:ef01:203");
	assert_maps("ff05::2", SPACE_UDP, v1, "ff05::2");
	assert_maps("239.1.2.3", SPACE_UDP, v2, "::ffff:239.1.2.3");
}

TEST(decoding_tells_what_an_mgid_encodes)
{
	static const struct {
		const char *mgid, *kind, *address;
		enum space space;
		uint16_t pkey;
	} rows[] = {
		{ "ff12:401b:8001::f01:203", "ipv4", "239.1.2.3", SPACE_IPOIB, 0x8001 },
		{ "ff12:6001:ffff::2", "ipv6", "ff02::2", SPACE_UDP, 0xffff },
		{ "ff12:601b:ffff::1:ff12:3456", "ipv6-solicited-node", "ff02::1:ff12:3456",
		  SPACE_IPOIB, 0xffff },
		{ "ff12:401b:ffff::ffff:ffff", "broadcast", "", SPACE_IPOIB, 0xffff },
		{ "ff12:401b:ffff:1::1", "other", "", SPACE_IPOIB, 0xffff },
		{ "ff12:a01b:fe80::1", "assigned", "", SPACE_UDP, 0 },
	};

	for (size_t i = 0; i < COUNT_OF(rows); i++) {
		struct gid mgid = gid_of(rows[i].mgid);
		struct mgid_meaning meaning = mgid_decode(&mgid);

		assert_string_equal(meaning.kind, rows[i].kind);
		assert_string_equal(meaning.has_address ? address_format(&meaning.address).text
							: "",
				    rows[i].address);
		assert_int_equal(meaning.space, rows[i].space);
		assert_int_equal(meaning.pkey, rows[i].pkey);
	}
}

/* Nodes of different releases must agree on it. */
TEST(a_carriers_mgid_is_fixed)
{
	struct gid carrier = mgid_carrier(0x0010, 0xc00a);

	assert_string_equal(gid_format(&carrier).text, "ff12:6d63:8010::c00a");
	assert_string_equal(mgid_decode(&carrier).kind, "carrier");
	carrier.bytes[9] = 1;
	assert_false(mgid_is_carrier(&carrier));
}

RUN_TESTS(CASE(a_carriers_mgid_is_fixed), CASE(infiniband_maps_as_the_kernel_does),
	  CASE(roce_has_its_own_mapping), CASE(decoding_tells_what_an_mgid_encodes))
