#include "ops/lora/scaling.h"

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
    int rule = scaling_rule(rules, module);
    double weight =
        rule == NO_RULE ? scaling_block_weight(blocks, weights, module->block) : rules->items[rule].value;
    return weight == 0 ? 0 : overall * weight;
}

int scaling_rule(const Rules *rules, const LoraModule *module)
{
    return rules_find(rules, module->block, LIST(module->name, module->target));
}

static bool check_scalable(const LoraModule *module, double factor, Error *error)
{
    if (factor == 0 || factor == 1)
        return true;
    if (!lora_is_understood(module))
        return fail(error, "its type, %s, is not understood, so it cannot be rescaled",
                    lora_type_label(module));
    if (module->tensors[ROLE_MAGNITUDE])
        return fail(
            error,
            "DoRA's change depends on the model that it is for, so no factor scales it; --base names that");
    return (fabs(factor) <= LARGEST_FACTOR && fabs(factor) >= 1 / LARGEST_FACTOR) ||
           fail(error, "the factor %g is outside the limits of 1e-30 to 1e30", factor);
}

/* An alpha in PEFT's settings is read by some loaders and an alpha tensor by others, but both by none. */
static bool heeds_alpha(const LoraModule *module)
{
    return module->rank && (module->tensors[ROLE_ALPHA] || isnan(module->alpha)) &&
           module->spelling != SPELLING_XLABS && module->spelling != SPELLING_INDEXED &&
           !module->tensors[ROLE_SCALE] && !module->tensors[ROLE_UP_BIAS];
}

bool scaling_choose(const LoraModule *module, double factor, bool by_alpha, Scaling *scaling, Error *error)
{
    /* The loader of numbered modules goes by position, so a gap would break the file. */
    *scaling = (Scaling){.left_out = factor == 0 && module->spelling != SPELLING_INDEXED, .alpha = NAN};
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
        scaling->alpha = (double)GREATER(module->rank, 1);
    return true;
}
