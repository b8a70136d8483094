/* Warns of groups among the arguments that are probably not read as they were meant. */
#pragma once

#include "mcastctl/verbs.h"

void warn_of_spellings(const struct invocation *call, bool may_ask_daemon);
