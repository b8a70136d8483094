#include "tests/unit/unit.h"

TEST(spellings_have_one_normal_form)
{
	static const struct {
		const char *text, *normal;
		enum address_kind kind;
		uint32_t count;
	} rows[] = {
		{ " 224.0.0.0\t", "224.0.0.0", ADDRESS_IPV4, 1 },
		{ "239.255.255.255/32", "239.255.255.255", ADDRESS_IPV4, 1 },
		{ "239.1.2.0/28", "239.1.2.0-239.1.2.15", ADDRESS_IPV4, 16 },
		{ "239.1.255.255 - 239.2.0.1", "239.1.255.255-239.2.0.1", ADDRESS_IPV4, 3 },
		{ "FF05:0::2", "ff05::2", ADDRESS_IPV6, 1 },
		{ "ff05::/120", "ff05::-ff05::ff", ADDRESS_IPV6, 256 },
		{ "ff05::1-ff05::3e80", "ff05::1-ff05::3e80", ADDRESS_IPV6, RANGE_MAX },
		{ "IP:ff12:401b::1", "ip:ff12:401b::1", ADDRESS_IPV6, 1 },
		{ "mgid:ff12:1234::1", "mgid:ff12:1234::1", ADDRESS_MGID, 1 },
		{ "mgid:ff12:601b::1", "ff12:601b::1", ADDRESS_MGID, 1 },
		{ "ff12:4001::1", "ff12:4001::1", ADDRESS_MGID, 1 },
		{ "ff12:6001::1", "ff12:6001::1", ADDRESS_MGID, 1 },
		{ "FF12:A01B::1", "ff12:a01b::1", ADDRESS_MGID, 1 },
		{ "ff12:401b:ffff:0000:0000:0000:0000:0001", "ff12:401b:ffff::1", ADDRESS_MGID, 1 },
		{ "0xff12401bffff0000 : 0x0000000000000001", "ff12:401b:ffff::1", ADDRESS_MGID, 1 },
		{ "0xFF12401BFFFF00000000000000000001", "ff12:401b:ffff::1", ADDRESS_MGID, 1 },
		{ "00:ff:ff:ff:ff:12:40:1b:ff:ff:00:00:00:00:00:00:0f:01:02:03",
		  "ff12:401b:ffff::f01:203", ADDRESS_MGID, 1 },
		{ "00ffffffff12401bffff00000000000000000001", "ff12:401b:ffff::1", ADDRESS_MGID,
		  1 },
		{ "255:18:64:27:255:255:0:0:0:0:0:0:15:1:2:3", "ff12:401b:ffff::f01:203",
		  ADDRESS_MGID, 1 },
		{ "255:01:00:00:00:02:201:133:00:00:00:00:00:00:00:00",
		  "mgid:ff01:0:2:c985::", ADDRESS_MGID, 1 },
		{ "ff12:401b:ffff:0000:0000:0000:0000:0001,", "ff12:401b:ffff::1", ADDRESS_MGID,
		  1 },
		{ "mgid=ff12:1234::1,", "mgid:ff12:1234::1", ADDRESS_MGID, 1 },
		{ "::ffff:239.1.2.3", "239.1.2.3", ADDRESS_IPV4, 1 },
		{ "00:00:00:00:00:00:00:00:00:00:255:255:239:01:02:03", "239.1.2.3", ADDRESS_IPV4,
		  1 },
	};

	for (size_t i = 0; i < COUNT_OF(rows); i++) {
		struct range range = range_of(rows[i].text), again = range_of(rows[i].normal);

		assert_string_equal(range_format(&range).text, rows[i].normal);
		assert_int_equal(range.first.kind, rows[i].kind);
		assert_int_equal(range.count, rows[i].count);
		assert_int_equal(address_compare(&range.first, &again.first), 0);
	}
}

TEST(refusals_name_their_cause)
{
	static const char *const rows[][2] = {
		{ "", "is not an IPv4 group" },
		{ "239.1.2", "is not an IPv4 group" },
		{ "239.1.2.010", "is not an IPv4 group" },
		{ "market-data", "'market-data'" },
		{ "0xff12401bffff0000", "is not an IPv4 group" },
		{ "223.255.255.255", "not multicast" },
		{ "240.0.0.0", "not multicast" },
		{ "0.0.0.0", "not multicast" },
		{ "::", "not multicast" },
		{ "::1", "not multicast" },
		{ "::ffff:10.1.2.3", "not multicast" },
		{ "255:18:64:27:255:255:0:0:0:0:0:0:15:1:2:256", "is not an IPv4 group" },
		{ "80:00:00:48:fe:80:00:00:00:00:00:00:00:14:05:00:00:00:02:01", "is not an IPv4" },
		{ "fe80:401b::1", "not multicast" },
		{ "239.255.255.255-240.0.0.0", "not multicast" },
		{ "mgid:239.1.2.3", "not an MGID" },
		{ "239.1.2.3/28", "write 239.1.2.0/28" },
		{ "239.1.2.0/33", "prefix length" },
		{ "239.1.2.0/", "prefix length" },
		{ "239.1.2.9-239.1.2.1", "before its start" },
		{ "239.1.2.3-ff05::1", "one kind" },
		{ "ff05::-ff05::3e80", "more than 16000" },
		{ "ff05::/0", "more than 16000" },
		{ "239.0.0.0/18", "more than 16000" },
	};
	char huge[1000] = "";
	struct range range;
	struct cause cause;

	for (size_t i = 0; i < COUNT_OF(rows); i++) {
		assert_false(range_parse(rows[i][0], &range, &cause));
		assert_contains(cause.text, rows[i][1]);
	}
	assert_false(range_parse(memset(huge, 'f', sizeof(huge) - 1), &range, &cause));
	assert_contains(cause.text, "too long");
}

RUN_TESTS(CASE(spellings_have_one_normal_form), CASE(refusals_name_their_cause))
