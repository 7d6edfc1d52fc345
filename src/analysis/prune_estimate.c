/* Plans the job at one ratio to learn which tensors it masks, and sorts a sample of each by its score. */
#include "analysis/prune_estimate.h"

#include "graph/splice.h"
#include "ops/bake/stack.h"
#include "ops/plan.h"
#include "ops/prune/mask.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    RUNS = 16,
    RUN_LENGTH = 128,
    SAMPLE = RUNS * RUN_LENGTH
};

/* A sum of squares, and the share of it that each ratio leaves. */
typedef struct {
    double squares, kept[ESTIMATE_POINTS];
} ErrorCurve;

typedef struct {
    float score, value;
} Point;

const char *prune_ratio_option(const Operation *operation)
{
    return operation == &prune_operation ? "ratio" : operation == &sparsify_operation ? "sparsity" : NULL;
}

static int compare_scores(const void *a, const void *b)
{
    float first = ((const Point *)a)->score, second = ((const Point *)b)->score;
    return (first > second) - (first < second);
}

static bool sample_mask(const Node *mask, ErrorCurve *curve, Error *error)
{
    size_t count = MIN(mask->count, SAMPLE), runs = count == SAMPLE ? RUNS : 1;
    float values[SAMPLE], scores[SAMPLE];
    Point points[SAMPLE];
    if (!node_sample(mask->inputs[0], runs, count / runs, values, error) ||
        !node_sample(mask->inputs[mask->input_count - 1], runs, count / runs, scores, error))
        return false;
    double total = 0, lost = 0;
    for (size_t i = 0; i < count; i++) {
        points[i] =
            (Point){isnan(scores[i]) ? INFINITY : fabsf(scores[i]), isfinite(values[i]) ? values[i] : 0};
        total += (double)points[i].value * points[i].value;
    }
    qsort(points, count, sizeof *points, compare_scores);
    curve->squares = total * (double)mask->count / (double)count;
    for (size_t percent = 0, i = 0; percent < ESTIMATE_POINTS; percent++) {
        for (; i < count * percent / ESTIMATE_POINTS; i++)
            lost += (double)points[i].value * points[i].value;
        curve->kept[percent] = total > 0 ? 1 - lost / total : 1;
    }
    return true;
}

/* What stays is multiplied by the gain once for each of the masks that it has passed. */
static void add_loss(ErrorCurve *sum, const ErrorCurve *curve, int masks, bool rescaled)
{
    sum->squares += curve->squares;
    for (int i = 0; i < ESTIMATE_POINTS; i++) {
        double gain = rescaled ? pow(1 - (double)i / ESTIMATE_POINTS, -masks) : 1;
        sum->kept[i] += curve->squares * curve->kept[i] * gain * (2 - gain);
    }
}

/* A layer that is stored in parts has a mask for each. */
static bool add_parts(const Node *value, bool rescaled, ErrorCurve *sum, Error *error)
{
    for (size_t i = 0; splice_computed_runs(value) && i < value->input_count; i++) {
        const Node *mask = mask_of(value->inputs[i]);
        ErrorCurve curve;
        if (mask && !sample_mask(mask, &curve, error))
            return false;
        if (mask)
            add_loss(sum, &curve, 1, rescaled);
    }
    return true;
}

/* A module's factors follow each other, and are taken to be unrelated, so that their shares multiply. */
static bool sum_curves(const Step *step, bool rescaled, Progress *progress, ErrorCurve *sum, Error *error)
{
    const TensorFile *result = &step->results[0]->model.file;
    const Lora *lora = step->inputs->model->lora;
    const LoraModule *open = NULL;
    ErrorCurve product = {0};
    int masks = 0;
    for (const Tensor *tensor = result->tensors; tensor < result->tensors + result->count; tensor++) {
        const Node *mask = mask_of(tensor->value);
        ErrorCurve curve;
        if (!add_parts(tensor->value, rescaled, sum, error))
            return false;
        if (!mask || !mask->count)
            continue;
        if (!progress_check(progress, error) || !sample_mask(mask, &curve, error))
            return false;
        const LoraModule *module =
            lora ? lora->members[tensor_file_find(lora->file, tensor->name) - lora->file->tensors].module
                 : NULL;
        if (module && module == open) {
            product.squares *= curve.squares * (masks == 1 ? module->scale * module->scale : 1) /
                               (masks % 2 ? (double)module->rank : 1);
            for (int i = 0; i < ESTIMATE_POINTS; i++)
                product.kept[i] *= curve.kept[i];
            masks++;
            continue;
        }
        add_loss(sum, &product, masks, rescaled);
        product = curve;
        open = module;
        masks = 1;
    }
    add_loss(sum, &product, masks, rescaled);
    return true;
}

bool prune_estimate(const Operation *operation, const Settings *given, Progress *progress,
                    double errors[ESTIMATE_POINTS], Error *error)
{
    Settings settings;
    Plan plan = {.allowed = allowed_kinds(given)};
    ErrorCurve sum = {0};
    settings_copy(&settings, given);
    bool rescaled = settings_given(given, "rescale");
    settings_unset(&settings, "pattern");
    stack_unset(&settings);
    const Step *step =
        settings_set(&settings, prune_ratio_option(operation), "0.5", error)
            ? plan_add_step(&plan, &(StepRequest){.operation = operation, .settings = &settings}, error)
            : NULL;
    bool ok = step != NULL;
    if (ok && operation == &prune_operation &&
        equals_any(settings_text(given, "by"), LIST("rank", "module"))) {
        ErrorCurve blind = {.squares = 1};
        for (int i = 0; i < ESTIMATE_POINTS; i++)
            blind.kept[i] = 1 - (double)i / ESTIMATE_POINTS;
        add_loss(&sum, &blind, 1, rescaled);
    } else {
        ok = ok && sum_curves(step, rescaled, progress, &sum, error);
    }
    for (int i = 0; i < ESTIMATE_POINTS; i++)
        errors[i] = sum.squares > 0 ? sqrt(fmax(1 - sum.kept[i] / sum.squares, 0)) : 0;
    plan_free(&plan);
    settings_free(&settings);
    return ok;
}
