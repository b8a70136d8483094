/* One line of what Doctor returns. */
#pragma once

#include "mcastd/base.h"

#include <jansson.h>

enum level { LEVEL_OK, LEVEL_WARNING, LEVEL_FAULT };

void finding_add(json_t *findings, enum level level, const char *subject, const char *code,
		 const char *format, ...) PRINTF_LIKE(5);
