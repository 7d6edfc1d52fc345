/* The shape of a stored recipe, for read.c. Version 1 is a single step that describes its files in place.
 * Version 2 gives ids to files and steps. */
#pragma once

#include "recipe/finder.h"
#include "recipe/recipe.h"

enum {
    MAX_RECIPE_FILES = 1024
};

/* A file or a step of version 2. */
typedef struct RecipePart {
    const char *id;
    const cJSON *json;
    bool is_step;
    const Operation *operation; /* NULL for a file, and until the step is checked */
    struct RecipePart **uses;   /* a step's inputs, or the step that made a file */
    size_t use_count;
    bool checking, checked, used;
    bool probed, available; /* see is_available() in read.c */
    const char *text;       /* what names it in settings, once it is read */
} RecipePart;

/* Start from `(RecipeParts){.allowed = ..., .arena = ...}`. */
typedef struct {
    Allowed allowed;
    Arena *arena;
    RecipePart *items; /* NULL for version 1 */
    size_t count;
    bool placed; /* the error says already which step it is about */
} RecipeParts;

/* Lists those of version 2. Refuses a missing or repeated id, a cycle, and too many. */
bool parts_read(RecipeParts *parts, const cJSON *json, Error *error);
void parts_free(RecipeParts *parts);

/* NULL if there is none of that id. */
RecipePart *parts_find(const RecipeParts *parts, const cJSON *id);

/* The step of that id, or with NULL the one step that no other uses. */
RecipePart *parts_last(const RecipeParts *parts, const char *id, Error *error);

/* The rest serve both versions. `what` is the step in a message. */
const Operation *stored_step_operation(const cJSON *json, const char *what, Error *error);
bool stored_file_read(RecipeParts *parts, const cJSON *json, Allowed allowed, Wanted *wanted, Error *error);
bool stored_value_is_choice(const Option *option, const cJSON *item);
