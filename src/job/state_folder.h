/* The folder of the history and the session. They can hold a command with a token, so it is private. */
#pragma once

#include "base/error.h"

/* Creates it, and the folder `name` in it unless that is empty. */
bool state_folder_make(const char *name, Error *error);

/* Takes other users' rights from whatever is there already. */
void state_folder_make_private(void);
