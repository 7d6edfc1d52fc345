/* What the panels that stand for a job do with it. Their type has `compose`. */
#pragma once

#include "ui/panel.h"

/* After a failure there is nothing to free. */
bool launch_compose(Panel *panel, Recipe *recipe, Error *error);

/* A failure becomes the message. */
bool launch_queue(Panel *panel);

/* These fit a Binding. */
void launch_run(Panel *panel, int unused);
void launch_show_command(Panel *panel, int unused);
