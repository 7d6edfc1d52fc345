#include "ui/surveyor.h"

#include "base/thread.h"

#include <stdlib.h>
#include <string.h>

bool surveyor_open(Surveyor *surveyor, Error *error)
{
    Chore *chore = &surveyor->chore;
    if (!survey_open(&surveyor->survey, surveyor->paths.items, (int)surveyor->paths.count, error))
        return false;
    surveyor->opened = true;
    wake_signal(chore->wake_fd);
    bool ok = survey_sample(&surveyor->survey, &chore->progress, error);
    wake_signal(chore->wake_fd);
    return ok;
}

bool surveyor_measure(Surveyor *surveyor, Error *error)
{
    Device device;
    return surveyor->survey.exact ||
           (device_open(&device, surveyor->device, error) &&
            survey_measure(&surveyor->survey, &device, 0, &surveyor->chore.progress, error));
}

static bool run(Chore *chore, Error *error)
{
    return surveyor_open((Surveyor *)chore, error) && surveyor_measure((Surveyor *)chore, error);
}

void surveyor_destroy(Chore *chore)
{
    survey_close(&((Surveyor *)chore)->survey);
    lines_free(&((Surveyor *)chore)->paths);
}

void *surveyor_new(size_t size, const char *const *paths, int count, const Settings *settings)
{
    Surveyor *surveyor = calloc(1, size);
    if (!surveyor)
        return NULL;
    surveyor->chore.run = run;
    surveyor->chore.destroy = surveyor_destroy;
    for (int i = 0; i < count; i++)
        lines_add(&surveyor->paths, "%s", paths[i]);
    if (surveyor->paths.count == (size_t)count &&
        device_parse(settings_text(settings, "device"), &surveyor->device, &surveyor->chore.error))
        return surveyor;
    lines_free(&surveyor->paths);
    free(surveyor);
    return NULL;
}

bool surveyor_is_current(const Surveyor *surveyor, const char *const *paths, int count, bool look_at_disk)
{
    bool same = surveyor->paths.count == (size_t)count;
    for (int i = 0; same && i < count; i++)
        same =
            strcmp(surveyor->paths.items[i], paths[i]) == 0 &&
            !(look_at_disk && surveyor->opened && tensor_file_is_outdated(&surveyor->survey.models[i].file));
    return same && !(look_at_disk && chore_is_over(&surveyor->chore) && !surveyor->chore.ok);
}
