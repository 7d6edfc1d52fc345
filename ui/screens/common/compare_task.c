/* Compares models in the background. */
#include "ui/screens/common/compare_task.h"

#include <assert.h>

bool compare_task_measure(CompareTask *compare, Error *error)
{
    Device device;
    return compare->comparison.exact ||
           (device_open(&device, compare->device, error) &&
            comparison_measure(&compare->comparison, &device, 0, &compare->task.progress, error));
}

void compare_task_destroy(Task *task)
{
    comparison_close(&((CompareTask *)task)->comparison);
    lines_free(&((CompareTask *)task)->paths);
}

void *compare_task_new(const TaskType *type, size_t size, const char *const *paths, int count,
                       const Settings *settings)
{
    assert(size >= sizeof(CompareTask) && count <= MAX_COMPARED);
    CompareTask *compare = task_new(type, size, NULL);
    for (int i = 0; i < count; i++)
        lines_add(&compare->paths, "%s", paths[i]);
    Error ignored; /* settings hold only valid values */
    device_parse(settings_text(settings, "device"), &compare->device, &ignored);
    return compare;
}
