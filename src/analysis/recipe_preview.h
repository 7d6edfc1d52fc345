/* The figures of a recipe that is being edited: how far its result lies from the inputs of one of its steps.
 * The files stay open, and their distances and samples in memory, from one edit to the next. */
#pragma once

#include "analysis/merge_estimate.h"
#include "analysis/quant_estimate.h"
#include "recipe/recipe.h"

/* The step that is being edited. */
typedef struct {
    size_t step;  /* among the recipe's earlier steps, or their count for the last */
    size_t model; /* in a mix, the operand whose weights are */
} PreviewFocus;

/* What the inputs are depends on the step. A merge has its own. A mix has its base or else its first model,
 * and then the one in focus. Any other step has its input, and then its own result. A plain value. */
typedef struct {
    int inputs;
    Label names[MAX_TERMS];
    bool second_is_result;
    int reference; /* the input whose distance from the second is what the step's weights act on */
    Family family;
    BlockScheme scheme;
    int block_count;
    MergeEstimate blocks[MAX_BLOCKS], total;
    bool ruled[MAX_BLOCKS]; /* a rule covers some of the block */
    bool unaligned;         /* some step would reorder units first, which the figures leave out */
    bool awaits_pass;       /* they will improve with recipe_preview_measure() */
    Label quant;            /* the last step's choice, which the distances leave out; empty for none */
    QuantCost costs[MAX_BLOCKS], total_cost; /* of that */
} PreviewFigures;

/* A zeroed RecipePreview is ready. It must not be moved once it is used. */
typedef struct {
    PreviewFigures figures;
    EstimatedMerge merge; /* its models last until the next build */
    Step *last;           /* and so does this */
    Blocks blocks;        /* that the figures are for */
    bool outdated;        /* a build has failed since this cannot serve for its files; a new one will */

    Plan plan;
    Sampler sampler;
    const Model
        *files[MAX_MEASURED + 1]; /* the checkpoints that are blended; one more stands for all others */
    size_t file_count;
    ModelComparison comparisons[MAX_COMPARISONS]; /* which together have every pair of those */
    size_t comparison_count;
    size_t kept_steps;            /* of the plan's, which come before the one in focus */
    uint64_t kept_digest;         /* of the steps that those came from */
    uint64_t digests[MAX_BLOCKS]; /* of all that a block's figures depend on */
    bool fresh[MAX_BLOCKS], exact[MAX_BLOCKS];
} RecipePreview;

/* Builds the recipe's graph, from the step in focus on if the earlier ones are the same as last time. */
bool recipe_preview_build(RecipePreview *preview, const Recipe *recipe, PreviewFocus focus,
                          Progress *progress, Error *error);

/* After a build: works out the figures of the blocks that have changed, or whose distances have come in. */
bool recipe_preview_estimate(RecipePreview *preview, const Progress *progress, Error *error);

/* Reads the checkpoints, for their distances. After the first build it may run beside the two above. */
bool recipe_preview_measure(RecipePreview *preview, DeviceChoice choice, Progress *progress, Error *error);

/* How much of that is done. */
double recipe_preview_fraction(const RecipePreview *preview, const Progress *progress);

void recipe_preview_free(RecipePreview *preview);
