/* What every fuzz target needs. */
#pragma once

#include "mcastd/base.h"

#undef NDEBUG
#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
