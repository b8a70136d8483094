/* Keeps ports and interfaces in step with the edges' facts. */
#pragma once

#include "mcastd/core/model.h"

void ports_free(struct core *core);
