/* Rounds samples of a LoRA's factors to the output's dtype, and refuses the job if much of Δ would be lost.
 */
#include "ops/lora_scale/underflow.h"

#include "compute/element.h"
#include "ops/plan.h"

/* Of Δ. Within its range even E5M2 loses half as much, so more is owed to values that are too small. */
#define LARGEST_ERROR 0.2
/* Trained factors are around 1e-3, so only a smaller one takes them below F16's normal numbers. */
#define SMALL_FACTOR 0.02

enum {
    SAMPLE = 256,
    SAMPLE_RUNS = 4,
    MOST_MODULES = 64
};

bool underflow_is_possible(Dtype dtype)
{
    return dtype == DTYPE_F16 || DTYPE_IS_FP8(dtype);
}

static void add_sample(ModuleRounding *rounding, const double *sample, size_t count, uint64_t total,
                       Dtype dtype)
{
    double squares = 0, lost = 0, values = 0, zeroed = 0;
    View stored = {&(double){0}, dtype};
    for (size_t i = 0; i < count; i++) {
        /* Overflow and NaN have refusals of their own. */
        if (sample[i] == 0 || !store_double(stored, 0, sample[i]))
            continue;
        double rounded = load_double(stored, 0);
        squares += sample[i] * sample[i];
        lost += (rounded - sample[i]) * (rounded - sample[i]);
        zeroed += rounded == 0;
        values++;
    }
    if (squares == 0)
        return;
    rounding->squares =
        (rounding->tensors++ ? rounding->squares : 1) * squares * (double)total / (double)count;
    rounding->dtype = lost / squares >= rounding->error ? dtype : rounding->dtype;
    rounding->error += lost / squares;
    /* What F16 cannot hold is either all of a module's change, which the error shows, or of no weight. */
    if (DTYPE_IS_FP8(dtype))
        rounding->zeroed = fmax(rounding->zeroed, zeroed / values);
}

void module_rounding_add_values(ModuleRounding *rounding, View values, uint64_t count, Dtype dtype)
{
    double sample[SAMPLE];
    size_t taken = MIN(count, SAMPLE);
    /* In runs, since even steps could stay in one column. */
    for (size_t i = 0, length = (taken + SAMPLE_RUNS - 1) / SAMPLE_RUNS; i < taken; i++)
        sample[i] = load_double(values, i + i / length * ((count - taken) / SAMPLE_RUNS));
    add_sample(rounding, sample, taken, count, dtype);
}

bool module_rounding_add_node(ModuleRounding *rounding, const Node *node, double factor, Dtype dtype,
                              Error *error)
{
    uint64_t count = node->count;
    size_t taken = MIN(count, SAMPLE), runs = taken == SAMPLE ? SAMPLE_RUNS : 1;
    float values[SAMPLE];
    double sample[SAMPLE];
    if (!node_sample(node, runs, taken / runs, values, error))
        return false;
    for (size_t i = 0; i < taken; i++)
        sample[i] = factor * values[i];
    add_sample(rounding, sample, taken, count, dtype);
    return true;
}

void underflow_add(Underflow *underflow, Part part, const ModuleRounding *rounding)
{
    if (!rounding->tensors)
        return;
    double lost = rounding->squares * fmin(rounding->error, 1);
    if (lost >= underflow->parts[part].lost)
        underflow->parts[part].dtype = rounding->dtype;
    underflow->parts[part].modules++;
    underflow->parts[part].zeroed += rounding->zeroed;
    underflow->parts[part].squares += rounding->squares;
    underflow->parts[part].lost += lost;
}

bool underflow_refuse(const Underflow *underflow, Allowed allowed, Error *error)
{
    for (Part part = 0; part < PART_COUNT; part++) {
        double modules = underflow->parts[part].modules, squares = underflow->parts[part].squares;
        double lost = squares > 0 ? sqrt(underflow->parts[part].lost / squares) : 0;
        if (lost > LARGEST_ERROR || 2 * underflow->parts[part].zeroed > modules)
            return refuse_unless_allowed(allowed, ALLOW_UNDERFLOW, error,
                                         "the LoRA's factors are too small for %s, which rounds many to 0 "
                                         "and gets about %.0f%% of the "
                                         "change%s%s wrong; --dtype bf16 or f32 holds them",
                                         dtype_name(underflow->parts[part].dtype), 100 * lost,
                                         part == PART_OTHER ? "" : " to the ",
                                         part == PART_OTHER ? "" : part_label(part));
    }
    return true;
}

static bool is_weight(const LoraModule *module, Role role)
{
    const Tensor *tensor = module->tensors[role];
    return tensor && tensor->elements > 1 && dtype_is_computable(tensor->dtype);
}

/* DTYPE_F64, which --dtype cannot name, stands for `keep`. */
static Dtype written_dtype(const Tensor *tensor, Dtype chosen)
{
    return chosen == DTYPE_F64 ? tensor->dtype : chosen;
}

static const Node *value_of(const LoraModule *module, const Scaling *scaling, Role role)
{
    return scaling && scaling->values && scaling->values[role] ? scaling->values[role]
                                                               : module->tensors[role]->value;
}

/* Judged from the header alone. Most jobs are not at risk, and so read no samples. */
static bool is_at_risk(const LoraModule *module, const Scaling *scaling, Dtype chosen)
{
    bool risk = false;
    for (Role role = 0; role < ROLE_BIAS && !(scaling && scaling->left_out); role++) {
        if (!is_weight(module, role))
            continue;
        Dtype dtype = written_dtype(module->tensors[role], chosen);
        double factor = scaling ? fabs(scaling->factors[role]) : 1;
        risk |= underflow_is_possible(dtype) &&
                (dtype != module->tensors[role]->dtype ||
                 !(value_of(module, scaling, role)->stored || module->tensors[role]->packing) ||
                 factor < (dtype == DTYPE_F16 ? SMALL_FACTOR : 1));
    }
    return risk;
}

static bool sample_module(const LoraModule *module, const Scaling *scaling, Dtype chosen,
                          ModuleRounding *rounding, Error *error)
{
    for (Role role = 0; role < ROLE_BIAS; role++) {
        if (!is_weight(module, role))
            continue;
        const Tensor *tensor = module->tensors[role];
        if (!module_rounding_add_node(rounding, value_of(module, scaling, role),
                                      scaling ? scaling->factors[role] : 1, written_dtype(tensor, chosen),
                                      error))
            return false;
    }
    rounding->squares *= pow(module->scale * module->scalar, 2);
    return true;
}

bool underflow_check(const Step *step, const Lora *lora, const Scaling *scalings, Lines *warnings,
                     Error *error)
{
    Dtype chosen = output_dtype(&step->settings, DTYPE_F64);
    size_t counts[PART_COUNT] = {0}, seen[PART_COUNT] = {0};
    bool risk = false;
    for (size_t i = 0; step->rounds && i < lora->count; i++) {
        counts[lora->modules[i].part] += !scalings || !scalings[i].left_out;
        risk |= is_at_risk(&lora->modules[i], scalings ? &scalings[i] : NULL, chosen);
    }
    Underflow underflow = {0};
    for (size_t i = 0; risk && i < lora->count; i++) {
        const LoraModule *module = &lora->modules[i];
        /* At most MOST_MODULES of each network are sampled, evenly spread. */
        if ((scalings && scalings[i].left_out) ||
            seen[module->part]++ * MOST_MODULES % counts[module->part] >= MOST_MODULES)
            continue;
        ModuleRounding rounding = {0};
        if (!sample_module(module, scalings ? &scalings[i] : NULL, chosen, &rounding, error))
            return false;
        underflow_add(&underflow, module->part, &rounding);
    }
    return underflow_refuse(&underflow, (Allowed){step->plan->allowed, warnings}, error);
}

typedef struct {
    Analysis analysis;
    const Lora *lora;
    const Scaling *scalings;
} UnderflowCheck;

static bool run_check(Analysis *analysis, const RunContext *context, Error *error)
{
    const UnderflowCheck *check = (UnderflowCheck *)analysis;
    return underflow_check(context->step, check->lora, check->scalings, &analysis->warnings, error);
}

bool underflow_check_soon(Step *step, const Lora *lora, const Scaling *scalings, Error *error)
{
    if (!lora->file->compute)
        return underflow_check(step, lora, scalings, &step->warnings, error);
    step->analysis = arena_copy(step->arena, &(UnderflowCheck){{.run = run_check}, lora, scalings},
                                sizeof(UnderflowCheck));
    return true;
}
