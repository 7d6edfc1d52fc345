/* One operation at work: its settings and inputs, the lazy model that it builds from them, and what it has to
 * tell the user. Building reads headers only. It opens no path and writes nothing; plan.h does both. */
#pragma once

#include "base/refusal.h"
#include "base/text.h"
#include "format/fingerprint.h"
#include "graph/rounding.h"
#include "ops/analysis.h"
#include "ops/model_node.h"
#include "ops/settings.h"
#include "weights/presets.h"

/* What happens to a tensor. */
typedef enum {
    ACTION_MERGED,
    ACTION_KEPT,   /* all inputs have it, but it is not one to blend */
    ACTION_ONLY_A, /* some input lacks it */
    ACTION_ONLY_B,
    ACTION_REPLACED,
    ACTION_SCALED,
    ACTION_ADDED,
    ACTION_UNCHANGED,
    ACTION_LEFT_OUT,
    ACTION_PRUNED,
    ACTION_COPIED,
    ACTION_PATCHED,
    ACTION_COMPUTED,
    ACTION_SPARSIFIED,
    ACTION_FOLDED,
    ACTION_SAMPLED,
    ACTION_COUNT,
} TensorAction;

typedef struct {
    const Model *model;
    struct Step *step;  /* that builds it; NULL for a file */
    const char *option; /* that names it; NULL for an operand */
} Input;

typedef struct {
    const char *option;
    const double *values; /* one per block */
    size_t index;         /* among those of a repeated option */
} StepWeights;

typedef struct Step {
    /* The plan fills these in. */
    struct Plan *plan;
    const struct Operation *operation;
    Settings settings;
    const char *name; /* in messages, in place of a path */
    Graph *graph;
    Arena *arena;  /* the graph's */
    Arena memory;  /* what it took from that while it was built */
    Input *inputs; /* the operands, and then what options name */
    size_t input_count, operand_count;
    bool rounds; /* its result gets its stored dtypes, since it is written or names a --dtype or --quant */
    bool is_output;
    Fingerprint stands_for; /* of the file that it computes again; empty if there is none */
    Rounding rounding;
    bool seeded, analysed;

    /* The operation fills these in. */
    ModelNode **results; /* one, except for the demo */
    size_t result_count;
    bool makes_zeros; /* which must stay zeros when the result is quantised */
    Blocks blocks;
    StepWeights *weights;
    size_t weights_count;
    size_t actions[ACTION_COUNT][PART_COUNT];
    Lines pruned, warnings;
    Lines notes;        /* more lines for the report, each after its label */
    cJSON *details;     /* more fields for its JSON; may be NULL */
    Analysis *analysis; /* runs before the write; may be NULL, and may be another step's too */
    Analysis *report;   /* concludes after the write, if the step is an output; may be NULL, or the above */
} Step;

static inline bool step_stands_for_file(const Step *step)
{
    return *step->stands_for.text || *step->stands_for.sample;
}

/* What --allow names, with the step's warnings. */
Allowed step_allowed(Step *step);

/* See refuse_unless_allowed(). */
#define step_refuse(step, ...) refuse_unless_allowed(step_allowed(step), __VA_ARGS__)

/* The nth input that an option names, or with NULL the nth operand. NULL if there is none. */
const Model *step_input(const Step *step, const char *option, size_t index);

/* The same for one that is there, and must be a LoRA. */
const Lora *step_lora(const Step *step, const char *option, size_t index, Error *error);

/* The same for any model whose weights can be read, but no LoRA. `advice` ends the sentence "PATH is a LoRA,
 * ". */
const Model *step_checkpoint(const Step *step, const char *option, size_t index, const char *advice,
                             Error *error);

/* Where the result is written. Empty for one that only feeds a later step. */
const char *step_output(const Step *step);

/* The file that its first operand is, or starts from, if that is a diffusers folder; or else NULL. */
const TensorFile *step_folder(const Step *step);

/* Starts a result without tensors, and takes over the metadata. */
ModelNode *step_add_result(Step *step, cJSON *metadata);

enum {
    LARGE_WEIGHT = 5
};

/* Refuses a weight that is probably a percentage, or has lost its decimal point. */
bool step_check_weight(Step *step, const char *option, const char *place, double weight, Error *error);

/* Read once for a job, however many steps and outputs it has. */
const Presets *step_presets(const Step *step);

/* Resolves a weights option against the step's blocks. One that has a `highest` is for its operation to
 * check. */
const double *step_resolve_weights(Step *step, const char *option, WeightUse use, Error *error);

/* The same for the nth of a repeated option. `blocks` are the step's, but may count other tensors. */
const double *step_resolve_nth_weights(Step *step, const char *option, size_t index, const Blocks *blocks,
                                       WeightUse use, Error *error);

/* "blocks", then "blocks2". */
Label step_weights_name(const StepWeights *weights);

/* Takes over the item. */
void step_add_detail(Step *step, const char *key, cJSON *item);

size_t step_count(const Step *step, TensorAction action);
void step_free(Step *step);
