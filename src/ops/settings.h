/* The operands and option values given for some option tables. Values keep the order they were given in,
 * which is what ties the members of a repeated group together. */
#pragma once

#include "base/lines.h"
#include "ops/option.h"

typedef struct {
    const Option *option;
    char *text; /* valid, and in its standard spelling */
} Setting;

/* Start from `(Settings){.tables = ...}`. */
typedef struct {
    const Option *const *tables;
    Setting *items;
    size_t count;
    Lines operands;
} Settings;

/* Replaces the value, or adds one to a repeated option. A flag takes "". */
bool settings_set(Settings *settings, const char *name, const char *text, Error *error);
void settings_unset(Settings *settings, const char *name);
void settings_add_operand(Settings *settings, const char *text);

/* Any that are missing before it become empty. */
void settings_set_operand(Settings *settings, size_t index, const char *text);

bool settings_given(const Settings *settings, const char *name);

/* The value, or else the option's default, which may be NULL. */
const char *settings_text(const Settings *settings, const char *name);
int64_t settings_integer(const Settings *settings, const char *name);
double settings_number(const Settings *settings, const char *name);
const Choice *settings_choice(const Settings *settings, const char *name); /* NULL if there is none */

/* Whether recipes and plans state the option. */
bool settings_store(const Settings *settings, const Option *option);

/* The nth value of a repeated option; NULL past the last. */
const char *settings_nth(const Settings *settings, const char *name, size_t index);
const char *settings_nth_or_default(const Settings *settings, const char *name, size_t index);
size_t settings_count(const Settings *settings, const char *name);

/* Any that are missing before it get the option's default. */
bool settings_set_nth(Settings *settings, const char *name, size_t index, const char *text, Error *error);

void settings_copy(Settings *copy, const Settings *settings);
void settings_free(Settings *settings);
