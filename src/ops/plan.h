/* Everything that an operation decided from the headers: what to write, and what to tell the user. */
#pragma once

#include "base/text.h"
#include "model/model.h"
#include "model/weight_list.h"
#include "ops/analysis.h"
#include "ops/settings.h"
#include "stream/write.h"

/* What happens to a tensor. */
typedef enum {
    FATE_MERGED,
    FATE_KEPT,   /* all inputs have it, but it is not one to blend */
    FATE_ONLY_A, /* some input lacks it */
    FATE_ONLY_B,
    FATE_REPLACED,
    FATE_SCALED,
    FATE_ADDED,
    FATE_UNCHANGED,
    FATE_LEFT_OUT,
    FATE_PRUNED,
    FATE_COPIED,
    FATE_PATCHED,
    FATE_COMPUTED,
    FATE_THINNED,
    FATE_FOLDED,
    FATE_SAMPLED,
    FATE_COUNT,
} Fate;

typedef struct {
    Model *model;
    const char *option; /* the option that names it, or NULL for an operand */
} Input;

typedef struct {
    const char *option;
    const double *values; /* one per block */
    size_t index;         /* among those of a repeated option */
} PlanWeights;

/* A small file that is written beside an output. */
typedef struct {
    char *path, *data;
    size_t size;
} Companion;

/* A zeroed Plan is empty. */
typedef struct Plan {
    struct Plan *lender; /* if not NULL, it opens and owns the inputs, so that several plans share them */
    Input *inputs;
    size_t input_count;
    Blocks blocks;
    PlanWeights *weights;
    size_t weights_count;
    size_t fates[FATE_COUNT][PART_COUNT];
    Lines pruned, warnings;
    Lines notes;        /* more lines for the report, each after its label */
    cJSON *details;     /* more fields for its JSON; may be NULL */
    Analysis *analysis; /* that all outputs share; may be NULL. A lender holds it for its plans */
    unsigned needs;     /* libraries */
    Companion *companions;
    size_t companion_count;
    const char *new_folder; /* to be created for the outputs, if not NULL */
    int folders_made;
    bool refuses_overflow; /* a value that its dtype cannot hold fails the job, rather than drawing a warning
                            */
    Stream stream;
} Plan;

/* Opens a model for as long as the plan lives, and takes over its warnings. */
const Model *plan_open_input(Plan *plan, const char *path, const char *option, Error *error);

/* Resolves a weights option against the plan's blocks. */
const double *plan_resolve_weights(Plan *plan, const Settings *settings, const char *option, WeightUse use,
                                   Error *error);

/* The same for the nth of a repeated option. `blocks` are the plan's, but may
 * count other tensors. */
const double *plan_resolve_nth_weights(Plan *plan, const Settings *settings, const char *option, size_t index,
                                       const Blocks *blocks, WeightUse use, Error *error);

/* "blocks", then "blocks2". */
Label plan_weights_name(const PlanWeights *weights);

/* Takes over the item, which may be NULL from a failed allocation. */
bool plan_add_detail(Plan *plan, const char *key, cJSON *item, Error *error);

/* Takes over its path and data. One that lacks either, or is there already, is dropped. */
void plan_add_companion(Plan *plan, Companion companion);

/* Copies the .yaml config that lies beside a model, if any, beside the first output. */
bool plan_copy_config(Plan *plan, const Model *model, Error *error);

/* For an index up to the number of outputs: the analysis that they share, then each one's own. May be NULL.
 */
Analysis *plan_analysis_at(const Plan *plan, size_t index);

bool plan_reads(const Plan *plan, const char *path);
size_t plan_count(const Plan *plan, Fate fate);
void plan_free(Plan *plan);
