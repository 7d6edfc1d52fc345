/* A module's factor from block weights and rules, and how to apply it so that every loader sees the same Δ.
 */
#include "ops/bake/scaling.h"

#include "base/text.h"

#include <math.h>

/* Far enough inside float32's range for any F16 value to be multiplied. */
#define LARGEST_FACTOR 1e30

double scaling_block_weight(const Blocks *blocks, const double *weights, int block)
{
    for (int i = 1; block == NO_BLOCK && i < blocks->count; i++)
        if (weights[i] != weights[0])
            return 1;
    return weights[block == NO_BLOCK ? 0 : block];
}

double scaling_factor(double overall, const Blocks *blocks, const double *weights, const Rules *rules,
                      const LoraModule *module)
{
    /* A rule's texts are sought in the module's name and in its target's. */
    int rule = rules_find(rules, module->block, LIST(module->name, module->target));
    double weight =
        rule == NO_RULE ? scaling_block_weight(blocks, weights, module->block) : rules->items[rule].value;
    return weight == 0 ? 0 : overall * weight;
}

static bool check_scalable(const LoraModule *module, double factor, Error *error)
{
    if (factor == 0 || factor == 1)
        return true;
    if (module->tensors[ROLE_MAGNITUDE])
        return fail(
            error,
            "DoRA's change depends on the model that it is for, so no factor scales it; --base names that");
    return (fabs(factor) <= LARGEST_FACTOR && fabs(factor) >= 1 / LARGEST_FACTOR) ||
           fail(error, "the factor %g is outside the limits of 1e-30 to 1e30", factor);
}

/* An alpha in PEFT's settings or the header is read by some loaders and an alpha tensor by others, but both
 * by none. Only kohya's suffixes have a place for a new one. */
static bool heeds_alpha(const LoraModule *module)
{
    return module->rank &&
           (module->tensors[ROLE_ALPHA] || (isnan(module->alpha) && module->spelling == SPELLING_KOHYA)) &&
           module->spelling != SPELLING_XLABS && module->spelling != SPELLING_INDEXED &&
           !module->tensors[ROLE_SCALE] && !module->tensors[ROLE_UP_BIAS];
}

/* The loader of numbered modules goes by position, and ComfyUI knows XLabs's names by two of them. */
static bool must_stay(const LoraModule *module)
{
    return module->spelling == SPELLING_INDEXED ||
           equals_any(module->name,
                      LIST("double_blocks.18.processor.qkv_lora2", "single_blocks.37.processor.qkv_lora"));
}

bool scaling_choose(const LoraModule *module, double factor, bool by_alpha, Scaling *scaling, Error *error)
{
    *scaling = (Scaling){
        .left_out = factor == 0 && !must_stay(module), .scaled = factor != 0 && factor != 1, .alpha = NAN};
    for (Role role = 0; role <= ROLE_OTHER; role++)
        scaling->factors[role] = 1;
    if (!check_scalable(module, factor, error))
        return false;
    if (scaling->left_out || !lora_is_understood(module))
        return true;

    double present = module->scale * (double)module->rank;
    scaling->factors[ROLE_BIAS] = scaling->factors[ROLE_UP_BIAS] = factor;
    if (by_alpha && heeds_alpha(module)) {
        scaling->alpha =
            factor * (module->tensors[ROLE_ALPHA] && module->alpha != 0 ? module->alpha : present);
        return true;
    }
    if (module->type == LORA_PLAIN && !by_alpha && factor != 0) {
        scaling->factors[ROLE_RIGHT] = sqrt(fabs(factor));
        scaling->factors[ROLE_LEFT] = copysign(sqrt(fabs(factor)), factor);
    } else {
        scaling->factors[module->tensors[ROLE_WHOLE] ? ROLE_WHOLE : ROLE_LEFT] = factor;
    }
    /* Loaders disagree on alpha 0. */
    if (module->tensors[ROLE_ALPHA] && module->alpha == 0)
        scaling->alpha = (double)MAX(module->rank, 1);
    return true;
}
