#include "mcastd/core/core.h"
#include "tests/unit/unit.h"

TEST(the_first_full_entry_wins_or_else_the_first)
{
	uint16_t table[] = { 0, 0x7fff, 0x0010, 0x8010, 0x8010, 0x8020, 0x7fff, 0x8000 };
	struct port_facts port = { .pkeys = table, .pkey_count = COUNT_OF(table) };
	struct partition limited = port_partition(&port, 0xffff);
	struct partition both = port_partition(&port, 0x8010), full = port_partition(&port, 0x0020);

	assert_true(limited.present && !limited.full && !limited.both && limited.index == 1);
	assert_true(both.present && both.full && both.both && both.index == 3);
	assert_true(full.present && full.full && !full.both && full.index == 5);
	assert_false(port_partition(&port, 0x8030).present);
	assert_false(port_partition(&port, 0x8000).present);
}

RUN_TESTS(CASE(the_first_full_entry_wins_or_else_the_first))
