/* lora prune and lora sample. */
#include "base/random.h"
#include "ops/lora/rescaler.h"
#include "ops/operation.h"
#include "ops/thin/aftermath.h"
#include "ops/thin/mask.h"
#include "ops/thin/posterior.h"
#include "stream/linear.h"

typedef enum {
    BY_MAGNITUDE,
    BY_VARIANCE,
    BY_RANDOM,
    BY_RANK,
    BY_MODULE
} Criterion;

static const Choice criteria[] = {
    [BY_MAGNITUDE] = {"magnitude", NULL, "each factor's smallest values"},
    [BY_VARIANCE] = {"variance", NULL, "those that training left least certain"},
    [BY_RANDOM] = {"random", NULL, "values at random"},
    [BY_RANK] = {"rank", NULL, "each module's components at random"},
    [BY_MODULE] = {"module", NULL, "whole modules at random"},
    {0},
};

static const Option options[] = {
    {.name = "ratio",
     .type = OPTION_NUMBER,
     .flags = OPTION_STORED,
     .value_name = "X",
     .help = "the share to remove, below 1",
     .check = option_check_share},
    {.name = "by",
     .type = OPTION_CHOICE,
     .flags = OPTION_STORED,
     .value_name = "WHAT",
     .fallback = "magnitude",
     .help = "what goes",
     .choices = criteria},
    {.name = "rescale",
     .type = OPTION_FLAG,
     .flags = OPTION_STORED,
     .help = "make up for it, keeping the expected change"},
    {0},
};

typedef struct {
    Rescaler rescaler;
    Criterion by;
    double ratio;
    bool rescales, removes;
    uint64_t seed;
    const Precision *precisions; /* NULL unless the variance is needed */
} Pruner;

/* Whether an item is among `drawn` of `count`, by Knuth's selection sampling. `*left` starts as `drawn`, and
 * the items come in turn. */
static bool is_drawn(uint64_t key, uint64_t index, uint64_t count, uint64_t *left)
{
    bool drawn = random_bits(key, index) % (count - index) < *left;
    *left -= drawn;
    return drawn;
}

/* Thirty bits make a finite float, and each draw has two such. */
static bool read_random(const Source *source, uint64_t first, size_t count, void *out, Error *error)
{
    (void)error;
    uint32_t *scores = out;
    for (uint64_t index = first, end = first + count; index < end; index = (index | 1) + 1) {
        uint64_t bits = random_bits(source->key, index / 2);
        if (index % 2 == 0)
            *scores++ = (uint32_t)bits >> 2;
        if ((index | 1) < end)
            *scores++ = (uint32_t)(bits >> 34);
    }
    return true;
}

/* The score of a factor's element is that of its component: 0 if drawn, and else 1. */
static bool read_components(const Source *source, uint64_t first, size_t count, void *out, Error *error)
{
    (void)error;
    const float *scores = source->origin;
    uint64_t run = source->window.run, rank = source->window.stride, within = first % run,
             component = first / run % rank;
    for (size_t i = 0; i < count; i++) {
        ((float *)out)[i] = scores[component];
        if (++within == run) {
            within = 0;
            component = component + 1 == rank ? 0 : component + 1;
        }
    }
    return true;
}

/* Both factors lose the component, but where a Tucker core mixes the other's.  */
static bool mask_components(const Pruner *pruner, LoraMember member, MaskStage *mask, Flow *flow,
                            Error *error)
{
    bool left = member.role == ROLE_LEFT || member.role == ROLE_SECOND_LEFT,
         second = member.role >= ROLE_SECOND_WHOLE;
    LoraTerm term = lora_term(member.module, second);
    uint64_t drawn = !left && term.core ? 0 : mask_share(term.rank, pruner->ratio), remaining = drawn;
    float *scores = arena_alloc(&pruner->rescaler.plan->stream.arena, term.rank, sizeof *scores);
    uint64_t key = random_key(pruner->seed, member.module->name) + second,
             run = flow->count / GREATER(term.rank, 1);
    for (uint64_t i = 0; scores && i < term.rank; i++)
        scores[i] = is_drawn(key, i, term.rank, &remaining) ? 0 : 1;
    mask->lowest = run * drawn;

    flow->sources[1] =
        (Source){read_components, DTYPE_F32, scores,
                 .window = {0, left && !term.left_transposed ? 1 : GREATER(run, 1), term.rank}};
    return scores || fail_memory(error);
}

static bool prune_tensor(Rescaler *rescaler, const Tensor *tensor, Flow *flow, Error *error)
{
    Pruner *pruner = (Pruner *)rescaler;
    size_t index = (size_t)(tensor - rescaler->lora->file->tensors);
    LoraMember member = rescaler->lora->members[index];
    if (!role_is_factor(member.role) || (pruner->precisions && !pruner->precisions[index].hessian))
        return true;
    MaskStage mask = {.lowest = mask_share(flow->count, pruner->ratio), .scored = pruner->by != BY_MAGNITUDE};
    bool makes_up = pruner->rescales &&
                    (pruner->by != BY_RANK || member.role == ROLE_LEFT || member.role == ROLE_SECOND_LEFT);
    flow->source_count += mask.scored;
    if (pruner->by == BY_VARIANCE)
        flow->sources[1] = posterior_scores(&pruner->precisions[index]);
    else if (pruner->by == BY_RANDOM)
        flow->sources[1] = (Source){read_random, DTYPE_F32, .key = random_key(pruner->seed, tensor->name)};
    else if (pruner->by == BY_RANK && !mask_components(pruner, member, &mask, flow, error))
        return false;
    mask.gain = makes_up && mask.lowest < flow->count
                    ? (float)((double)flow->count / (double)(flow->count - mask.lowest))
                    : 1;
    pruner->removes |= mask.lowest > 0;
    return mask_add_stage(rescaler->plan, mask, flow, error);
}

static bool scale_modules(Pruner *pruner, uint64_t dropped, Error *error)
{
    const Lora *lora = pruner->rescaler.lora;
    pruner->removes |= dropped > 0;
    double gain = pruner->rescales ? (double)lora->count / (double)(lora->count - dropped) : 1;
    for (size_t i = 0; i < lora->count; i++) {
        const LoraModule *module = &lora->modules[i];
        double factor = is_drawn(random_key(pruner->seed, "modules"), i, lora->count, &dropped) ? 0 : gain;
        if (pruner->rescales && module->tensors[ROLE_MAGNITUDE] && pruner->by == BY_MODULE)
            return fail(
                error,
                "--rescale cannot scale a DoRA's modules; `sdbench lora rescale --base` can afterwards");
        if (!scaling_choose(module, factor, false, &pruner->rescaler.scalings[i], error))
            return fail_within(error, "%s: module %.200s", lora->file->path, module->name);
    }
    return true;
}

static bool warn(const Pruner *pruner, Plan *plan, Error *error)
{
    if (pruner->by != BY_MODULE && !plan_count(plan, FATE_THINNED))
        return fail(error, "%s has no up and down factors to prune; --by module can drop its modules",
                    pruner->rescaler.lora->file->path);
    if (!pruner->removes)
        lines_add(&plan->warnings, "a ratio of %g rounds down to nothing here", pruner->ratio);
    if (pruner->rescales && pruner->by == BY_MAGNITUDE)
        lines_add(
            &plan->warnings,
            "--rescale is exact for removal at random; after removing the smallest values it overshoots");
    return true;
}

static bool plan_prune(const Settings *settings, Plan *plan, Error *error)
{
    Pruner pruner = {.by = (Criterion)(settings_choice(settings, "by") - criteria),
                     .ratio = settings_number(settings, "ratio"),
                     .rescales = settings_given(settings, "rescale"),
                     .seed = (uint64_t)settings_integer(settings, "seed")};
    if (!settings_given(settings, "ratio") || pruner.ratio == 1)
        return fail_usage(error, "lora prune needs --ratio X, the share to remove, which is below 1");
    for (const Option *option = posterior_options; pruner.by != BY_VARIANCE && option->name; option++)
        if (settings_given(settings, option->name))
            return fail_usage(error, "--%s goes with --by variance", option->name);
    if (!rescaler_open(&pruner.rescaler, settings, plan, error))
        return false;
    const Lora *lora = pruner.rescaler.lora;
    pruner.rescaler.alter = pruner.by == BY_MODULE ? NULL : prune_tensor;
    pruner.rescaler.altered = FATE_THINNED;
    pruner.rescaler.strongest = 1;
    return (pruner.by != BY_VARIANCE || (pruner.precisions = posterior_open(lora, settings, plan, error))) &&
           scale_modules(&pruner, pruner.by == BY_MODULE ? mask_share(lora->count, pruner.ratio) : 0,
                         error) &&
           rescaler_write(&pruner.rescaler, error) && warn(&pruner, plan, error) &&
           aftermath_request(lora, plan, error);
}

const Operation prune_operation = {
    .name = "lora prune",
    .summary = "zero part of a LoRA, by variance, by magnitude or at random",
    .operands = "IN",
    .min_operands = 1,
    .max_operands = 1,
    .tables = (const Option *const[]){output_options, options, posterior_options, sweep_options,
                                      device_options, common_options, NULL},
    .plan = plan_prune,
};

static bool add_noise(Rescaler *rescaler, const Tensor *tensor, Flow *flow, Error *error)
{
    const Pruner *sampler = (Pruner *)rescaler;
    const Precision *precision = &sampler->precisions[tensor - rescaler->lora->file->tensors];
    if (!precision->hessian)
        return true;
    flow->sources[flow->source_count++] = posterior_noise(precision, random_key(sampler->seed, tensor->name));
    return (flow->routes->stages[flow->routes->stage_count++] =
                stage_blend(&rescaler->plan->stream.arena, &(Blend){.weight = {1, 1}})) ||
           fail_memory(error);
}

static bool plan_sample(const Settings *settings, Plan *plan, Error *error)
{
    Pruner sampler = {.seed = (uint64_t)settings_integer(settings, "seed")};
    if (!rescaler_open(&sampler.rescaler, settings, plan, error))
        return false;
    sampler.rescaler.alter = add_noise;
    sampler.rescaler.altered = FATE_SAMPLED;
    return (sampler.precisions = posterior_open(sampler.rescaler.lora, settings, plan, error)) &&
           scale_modules(&sampler, 0, error) && rescaler_write(&sampler.rescaler, error) &&
           aftermath_request(sampler.rescaler.lora, plan, error);
}

const Operation sample_operation = {
    .name = "lora sample",
    .summary = "draw a LoRA from IVON's posterior; --sweep seed=1:8:1 draws eight",
    .operands = "IN",
    .min_operands = 1,
    .max_operands = 1,
    .tables = (const Option *const[]){output_options, posterior_options, sweep_options, device_options,
                                      common_options, NULL},
    .plan = plan_sample,
};
