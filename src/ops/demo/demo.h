#pragma once

#include "ops/settings.h"

/* Where the demo models go, to be freed. */
char *demo_folder(const Settings *settings, Error *error);
