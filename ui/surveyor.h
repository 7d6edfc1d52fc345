/* A survey as a chore: the cache or a sample first, then the whole pass. */
#pragma once

#include "ops/settings.h"
#include "ops/survey/survey.h"
#include "ui/chore.h"

/* The first member of a chore that needs one. */
typedef struct {
    Chore chore;
    Lines paths;
    DeviceChoice device;
    Survey survey;
    atomic_bool opened; /* and so the screen may read the survey's tensors and sums */
} Surveyor;

/* Allocates `size` zeroed bytes, of which the caller sets `run` and `destroy` if it has more to do. The
 * settings name the device, where `auto` is the CPU. NULL when memory runs out. */
void *surveyor_new(size_t size, const char *const *paths, int count, const Settings *settings);

bool surveyor_open(Surveyor *surveyor, Error *error);
bool surveyor_measure(Surveyor *surveyor, Error *error);
void surveyor_destroy(Chore *chore);

/* Whether it is of these files, as they are now. */
bool surveyor_is_current(const Surveyor *surveyor, const char *const *paths, int count, bool look_at_disk);
