/* What a file's metadata says about it: how it was trained, and what triggers it. */
#pragma once

#include "format/tensor_file.h"
#include "model/family.h"

#define MODELSPEC_PREFIX "modelspec."

/* FAMILY_UNKNOWN if the metadata names none. */
Family card_declared_family(const cJSON *metadata);

typedef struct {
    const char *word;
    double count; /* of captions, over all datasets; 0 for a word that the file declares outright */
} Trigger;

/* A zeroed Triggers is empty. */
typedef struct {
    Trigger *items; /* the declared ones, then the commonest tags */
    size_t count;
    Arena arena;
} Triggers;

/* Gives at most `limit`. Metadata that cannot be read becomes a warning. */
void card_read_triggers(const TensorFile *file, size_t limit, Triggers *triggers, Lines *warnings);
void triggers_free(Triggers *triggers);

/* Appends "paperwash (40), sky (3)". */
void triggers_describe(const Triggers *triggers, size_t limit, bool counts, char *text, size_t size);

/* One of kohya's training settings. The list ends with a NULL key. */
typedef struct {
    const char *key;   /* without "ss_" */
    const char *group; /* settings of a group are neighbours, and share a line */
    const char *label; /* comes before the value */
} TrainingSetting;

extern const TrainingSetting training_settings[];

/* NULL if it is absent, empty or Python's None. */
const char *card_training_value(const cJSON *metadata, const TrainingSetting *setting);
