/* What every unit test needs. */
#pragma once

#include "lib/address.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#undef fail /* cmocka's, which hides ours */

#define TEST(name) static void name(void **state __attribute__((unused)))
#define CASE cmocka_unit_test

#define RUN_TESTS(...) \
	int main(void) \
	{ \
		const struct CMUnitTest tests[] = { __VA_ARGS__ }; \
		return cmocka_run_group_tests_name(__FILE__, tests, NULL, NULL); \
	}

/* Shows the whole text if the part is missing. */
static inline void assert_contains(const char *text, const char *part)
{
	assert_string_equal(strstr(text, part) ? part : text, part);
}

static inline struct range range_of(const char *text)
{
	struct cause cause = { "" };
	struct range range;

	if (!range_parse(text, &range, &cause))
		assert_string_equal(cause.text, "");
	return range;
}

static inline struct gid gid_of(const char *text)
{
	struct gid gid;

	assert_true(gid_parse(text, &gid));
	return gid;
}
