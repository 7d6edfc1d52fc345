#include "ops/thin/forecast.h"

#include "ops/lora/stack.h"
#include "ops/thin/mask.h"
#include "stream/pass.h"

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
    double squares, kept[FORECAST_POINTS];
} Curve;

typedef struct {
    float score, value;
} Point;

const char *thinning_ratio_option(const Operation *operation)
{
    return operation == &prune_operation ? "ratio" : operation == &sparsify_operation ? "sparsity" : NULL;
}

static int compare_scores(const void *a, const void *b)
{
    float first = ((const Point *)a)->score, second = ((const Point *)b)->score;
    return (first > second) - (first < second);
}

static bool sample_flow(const Flow *flow, bool scored, Curve *curve, Error *error)
{
    size_t count = LESSER(flow->count, SAMPLE), runs = count == SAMPLE ? RUNS : 1;
    float values[SAMPLE], scores[SAMPLE];
    Point points[SAMPLE];
    if (!pass_sample(&flow->sources[0], flow->count, runs, count / runs, values, error) ||
        !pass_sample(&flow->sources[scored], flow->count, runs, count / runs, scores, error))
        return false;
    double total = 0, lost = 0;
    for (size_t i = 0; i < count; i++) {
        points[i] =
            (Point){isnan(scores[i]) ? INFINITY : fabsf(scores[i]), isfinite(values[i]) ? values[i] : 0};
        total += (double)points[i].value * points[i].value;
    }
    qsort(points, count, sizeof *points, compare_scores);
    curve->squares = total * (double)flow->count / (double)count;
    for (size_t percent = 0, i = 0; percent < FORECAST_POINTS; percent++) {
        for (; i < count * percent / FORECAST_POINTS; i++)
            lost += (double)points[i].value * points[i].value;
        curve->kept[percent] = total > 0 ? 1 - lost / total : 1;
    }
    return true;
}

/* What stays is multiplied by the gain once for each of the masks that it has passed. */
static void add_loss(Curve *sum, const Curve *curve, int masks, bool rescaled)
{
    sum->squares += curve->squares;
    for (int i = 0; i < FORECAST_POINTS; i++) {
        double gain = rescaled ? pow(1 - (double)i / FORECAST_POINTS, -masks) : 1;
        sum->kept[i] += curve->squares * curve->kept[i] * gain * (2 - gain);
    }
}

static const LoraModule *module_of(const Plan *plan, const Flow *flow)
{
    const Lora *lora = plan->inputs[0].model->lora;
    return lora ? lora->members[flow->sources[0].tensor - lora->file->tensors].module : NULL;
}

/* A module's factors follow each other, and are taken to be unrelated, so that their shares multiply. */
static bool sum_curves(const Plan *plan, bool rescaled, Progress *progress, Curve *sum, Error *error)
{
    const Stream *stream = &plan->stream;
    const LoraModule *open = NULL;
    Curve product = {0};
    int masks = 0;
    for (const Flow *flow = stream->flows; flow < stream->flows + stream->flow_count; flow++) {
        const MaskStage *mask = mask_of(flow->routes);
        Curve curve;
        if (!mask)
            continue;
        if (!progress_check(progress, error) || !sample_flow(flow, mask->scored, &curve, error))
            return false;
        const LoraModule *module = module_of(plan, flow);
        if (module && module == open) {
            product.squares *= curve.squares * (masks == 1 ? module->scale * module->scale : 1) /
                               (masks % 2 ? (double)module->rank : 1);
            for (int i = 0; i < FORECAST_POINTS; i++)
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

bool thinning_forecast(const Operation *operation, const Settings *given, Progress *progress,
                       double errors[FORECAST_POINTS], Error *error)
{
    Settings settings;
    Plan plan = {0};
    Curve sum = {0};
    bool ok = settings_copy(&settings, given, error), rescaled = settings_given(given, "rescale");
    settings_unset(&settings, "pattern");
    stack_unset(&settings);
    ok = ok && settings_set(&settings, "output", "unwritten" SAFETENSORS_EXTENSION, error) &&
         settings_set(&settings, thinning_ratio_option(operation), "0.5", error) &&
         operation->plan(&settings, &plan, error);
    if (ok && operation == &prune_operation &&
        equals_any(settings_text(given, "by"), LIST("rank", "module"))) {
        Curve blind = {.squares = 1};
        for (int i = 0; i < FORECAST_POINTS; i++)
            blind.kept[i] = 1 - (double)i / FORECAST_POINTS;
        add_loss(&sum, &blind, 1, rescaled);
    } else {
        ok = ok && sum_curves(&plan, rescaled, progress, &sum, error);
    }
    for (int i = 0; i < FORECAST_POINTS; i++)
        errors[i] = sum.squares > 0 ? sqrt(fmax(1 - sum.kept[i] / sum.squares, 0)) : 0;
    plan_free(&plan);
    settings_free(&settings);
    return ok;
}
