/* The grammar of block weights: a number, a preset or a list, then any BLOCK=VALUE or FIRST-LAST=VALUE. */
#pragma once

#include "weights/presets.h"

typedef struct {
    const Blocks *blocks;
    const Presets *presets;
    WeightUse use;
    const double *start; /* one per block: kept where the text has nothing but BLOCK=VALUE; may be NULL */
    Lines *warnings;     /* may be NULL */
} WeightContext;

/* Gives one weight per block. */
bool weights_parse(const char *text, const WeightContext *context, double *weights, Error *error);

bool weights_from_preset(const Preset *preset, const WeightContext *context, double *weights, Error *error);

/* How surely weights are written for some blocks. */
typedef enum {
    FIT_NOT,
    FIT_BY_LENGTH,
    FIT_BY_NAME,
    FIT_ALWAYS /* one number */
} WeightFit;

/* A curve stretches over any blocks, but counts as written for a model's own. */
WeightFit weights_fit(const char *text, const WeightContext *context);
WeightFit weights_fit_preset(const Preset *preset, const Blocks *blocks);

/* A model's own blocks come first, unless only the length speaks for them. */
BlockScheme weights_best_fit(const WeightFit fits[SCHEME_COUNT]);

/* Reads weights with no model at hand, for storing. A plain list keeps its length, and so its meaning for
 * each family and use. `presets` is NULL where only plain lists are allowed. The name is left alone. */
bool weights_parse_preset(const char *text, const Presets *presets, Preset *preset, Error *error);

/* Text that weights_parse() turns into exactly these weights, and that fits no other scheme first. To be
 * freed. */
char *weights_print(const double *weights, const Blocks *blocks);

/* The same, but as "0.5,IN04=1" if most are alike. */
char *weights_print_briefly(const double *weights, const Blocks *blocks);

/* A number if they are all alike, or else a list. */
char *weights_print_list(const double *weights, int count);
