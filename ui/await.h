/* Work on a file that the next keys depend on, such as picking a model. It is done off the screen thread,
 * and those keys are held until it is over, so typing ahead gives the same result on any disk. */
#pragma once

#include "ui/app.h"

typedef struct {
    size_t size;                                                /* of the result, which starts zeroed */
    bool (*read)(void *result, const char *path, Error *error); /* on another thread */
    void (*take)(Panel *screen, void *result, const char *path, int argument);
    void (*clear)(void *result); /* frees what `take` has left, or was never given; optional */
} AwaitType;

/* A failure becomes the message. */
void await_file(Panel *screen, const AwaitType *type, const char *path, int argument);

/* Before every frame. */
void await_update(App *app);

/* The file's name once the wait has become long, or else NULL. From then on the user may give up. */
const char *await_slow_file(const App *app);
void await_give_up(App *app);
