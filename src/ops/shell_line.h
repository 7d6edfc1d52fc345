/* Where the output's path goes in the command of --exec. */
#pragma once

#include "base/error.h"

/* Whether it says so itself, with $1 or $@. Otherwise the path becomes its last argument. */
bool shell_line_places_path(const char *text);

/* Refuses a line whose last argument may not be the one that was meant: "render | tee log" would have tee
 * overwrite the model. */
bool shell_line_check(const char *text, Error *error);
