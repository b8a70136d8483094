#include "tests/unit/unit.h"

TEST(only_printable_utf8_is_left_as_it_is)
{
	static const char *const rows[][2] = {
		{ "jöb ☃ 😀", "jöb ☃ 😀" },
		{ "\n\x1b\x7f", "\\x0a\\x1b\\x7f" },
		{ "\xc2\x9b", "\\xc2\\x9b" },
		{ "\xc0\xaf", "\\xc0\\xaf" },
		{ "\xed\xa0\x80", "\\xed\\xa0\\x80" },
		{ "\xe2\x98", "\\xe2\\x98" },
		{ "\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80" },
	};
	char out[64];

	for (size_t i = 0; i < COUNT_OF(rows); i++) {
		assert_string_equal(text_escape(rows[i][0], out, sizeof(out)), rows[i][1]);
		assert_int_equal(text_is_printable(rows[i][0]), i == 0);
	}
}

TEST(cutting_never_splits_a_character)
{
	char out[32];

	for (size_t size = 1; size <= sizeof(out); size++) {
		assert_true(text_is_printable(text_escape("😀\n☃ö😀\n😀😀😀😀", out, size)));
		assert_true(strlen(out) < size);
	}
}

TEST(numbers_have_no_sign_no_octal_and_no_overflow)
{
	static const char *const bad[] = { "",	 "0x", "-1",	"+1",
					   " 1", "1 ", "0x0x1", "18446744073709551616" };
	uint64_t number;

	assert_true(text_to_number("010", 10, &number) && number == 10);
	assert_false(text_to_number("0xb", 10, &number));
	for (size_t i = 0; i < COUNT_OF(bad); i++)
		assert_false(text_to_number(bad[i], UINT64_MAX, &number));
}

RUN_TESTS(CASE(only_printable_utf8_is_left_as_it_is), CASE(cutting_never_splits_a_character),
	  CASE(numbers_have_no_sign_no_octal_and_no_overflow))
