/* Which groups a List or a Leave means: by any of their spellings, narrowed by the terms. */
#pragma once

#include "mcastd/core/core.h"

struct filter {
	struct terms terms;
	struct span *spans; /* sorted and apart; none means every group */
	size_t span_count;
};

void filter_set_ranges(struct filter *filter, const struct range *ranges, size_t count);
void filter_free(struct filter *filter);
bool filter_matches(const struct filter *filter, const struct member_view *member,
		    const struct link_facts *link);
member_test filter_test;
