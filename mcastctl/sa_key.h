/* The SA's key lets its holder change any port's records, so it is never an argument or printed. */
#pragma once

#include "lib/text.h"

#define SA_KEY_SIZE 24

/* PATH may be NULL, for the default. */
bool sa_key_read(const char *path, char key[SA_KEY_SIZE], struct cause *cause);
