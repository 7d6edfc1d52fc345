/* Naming outputs in the workbench, where a taken name is numbered rather than refused. */
#pragma once

#include "ui/app.h"

/* What the user means by typed text: "~" expanded, the extension added, `name` put in a folder. To be freed.
 */
char *output_name_from_text(const char *text, const char *name, Error *error);

/* The path with a place for the value if the settings sweep. Unless they force, it is the first of PATH,
 * PATH-2, ... that no file and no unfinished job has. To be freed. */
char *output_name_for(const char *path, const Settings *settings, const App *app);
