/* The start of a task that compares models, as fitting does. */
#pragma once

#include "analysis/comparison.h"
#include "ops/settings.h"
#include "ui/core/task.h"

typedef struct {
    Task task;
    Lines paths;
    DeviceChoice device;
    ModelComparison comparison;
} CompareTask;

/* As task_new(). The settings name the device, where `auto` is the CPU. */
void *compare_task_new(const TaskType *type, size_t size, const char *const *paths, int count,
                       const Settings *settings);

bool compare_task_measure(CompareTask *compare, Error *error);
void compare_task_destroy(Task *task);
