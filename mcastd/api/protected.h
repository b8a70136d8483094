/* List and Watch with "protected": the groups that other programs have joined. */
#pragma once

#include "mcastd/api/call.h"

void protected_list(struct call *call);
void protected_watch(struct call *call);
