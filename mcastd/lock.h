#pragma once

#include "lib/text.h"

/* Claims PATH by locking PATH.lock, and makes its folder. Returns a descriptor or -1. */
int lock_beside(const char *path, struct cause *cause);
