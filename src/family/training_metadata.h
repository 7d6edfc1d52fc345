/* What a file's metadata says about it: its family, and how it was trained. */
#pragma once

#include "family/family.h"
#include "format/tensor_file.h"

#define MODELSPEC_PREFIX "modelspec."

/* NULL if it is absent, empty or Python's None. */
const char *metadata_value(const cJSON *metadata, const char *key);

/* FAMILY_UNKNOWN if the metadata names none. */
Family metadata_declared_family(const cJSON *metadata);

/* One of kohya's training settings. The list ends with a NULL key. */
typedef struct {
    const char *key;   /* without "ss_" */
    const char *group; /* settings of a group are neighbours, and share a line */
    const char *label; /* comes before the value */
} TrainingSetting;

extern const TrainingSetting training_settings[];

const char *metadata_training_value(const cJSON *metadata, const TrainingSetting *setting);
