/* What the fuzz targets share. An input's first byte picks one of a target's modes, and the rest is its data.
 */
#pragma once

#include "base/json.h"
#include "ops/settings.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* A property that must hold for every input. */
#define REQUIRE(condition)                                                                                   \
    ((condition)                                                                                             \
         ? (void)0                                                                                           \
         : (fprintf(stderr, "%s:%d: broken property: %s\n", __FILE__, __LINE__, #condition), abort()))

/* Each target defines it. The data may be changed, and is followed by a NUL. */
void fuzz_one(char mode, char *data, size_t size);

/* What follows the data's first NUL, for an input that has two parts. */
char *second_part(char *data, size_t size);

/* Paths in a scratch folder, which is also the home folder, and all that the environment holds. */
typedef struct {
    char text[512];
} Path;

Path scratch_path(const char *name);
Path scratch_write(const char *name, const void *data, size_t size);
void scratch_remove(const char *name);

/* Passes `ok` on. A failure must have a message, which is then cleared. */
bool explained(bool ok, Error *error);

/* Prints JSON that must be harmless to a terminal and read back. Takes over `json`, and returns the text. */
char *check_printed(cJSON *json);

/* Every value must be valid, and in its standard spelling. */
void check_settings(const Settings *settings);
