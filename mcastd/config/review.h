/* Warns of keys that are each valid, but do not go together. */
#pragma once

#include "mcastd/config/reader.h"

void review_config(struct reading *reading);
