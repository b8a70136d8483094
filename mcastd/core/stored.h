#pragma once

#include "mcastd/core/model.h"

struct stored_membership member_to_store(const struct membership *member);
