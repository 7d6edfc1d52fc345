#include "ops/thin/posterior.h"

#include "format/torch/optimizer.h"
#include "ops/thin/order.h"

#include <inttypes.h>
#include <math.h>

const Option posterior_options[] = {
    {.name = "optimizer",
     .type = OPTION_MODEL,
     .flags = OPTION_STORED,
     .value_name = "FILE",
     .help = "IVON's state, as PyTorch saved it"},
    {.name = "order",
     .type = OPTION_TEXT,
     .flags = OPTION_STORED | OPTION_INLINED,
     .value_name = "FILE",
     .help = "its parameters' names, one on each line"},
    {.name = "hessian",
     .type = OPTION_MODEL,
     .flags = OPTION_STORED,
     .value_name = "FILE",
     .help = "instead, h under the LoRA's own names"},
    {.name = "ess",
     .type = OPTION_NUMBER,
     .flags = OPTION_STORED,
     .value_name = "X",
     .help = "effective sample size; else the optimizer's, or 1",
     .check = option_check_positive},
    {0},
};

bool posterior_is_given(const Settings *settings)
{
    return settings_given(settings, "optimizer") || settings_given(settings, "hessian");
}

const char *posterior_option(const Settings *settings)
{
    return settings_given(settings, "hessian") ? "hessian" : "optimizer";
}

typedef struct {
    const Lora *lora;
    const TensorFile *file;
    Precision *precisions;
    double ess; /* 0 unless it is given */
    bool ess_missing;
} Matcher;

static bool assign(Matcher *matcher, const Tensor *tensor, Precision precision, bool flat, Error *error)
{
    const Tensor *hessian = precision.hessian;
    if (!dtype_is_computed(hessian->dtype))
        return fail(error, "%s: %.200s is %s, which cannot be computed on", matcher->file->path,
                    hessian->name, dtype_name(hessian->dtype));
    if (!flat && (hessian->elements != tensor->elements ||
                  (hessian->rank > 1 && hessian->shape[0] != tensor->shape[0])))
        return fail(error, "%s does not fit: %.200s is %s, but %.200s is %s", matcher->file->path,
                    hessian->name, tensor_shape_label(hessian).text, tensor->name,
                    tensor_shape_label(tensor).text);
    matcher->ess_missing |= isnan(precision.ess) && matcher->ess == 0;
    precision.ess = matcher->ess > 0 ? matcher->ess : isnan(precision.ess) ? 1 : precision.ess;
    precision.weight_decay = isnan(precision.weight_decay) ? 0 : precision.weight_decay;
    matcher->precisions[tensor - matcher->lora->file->tensors] = precision;
    return (precision.ess > 0 && isfinite(precision.ess + precision.weight_decay)) ||
           fail(error, "%s: its ess is %g, and its weight decay %g", matcher->file->path, precision.ess,
                precision.weight_decay);
}

static bool match_group(Matcher *matcher, size_t index, const Tensor *const *tensors, Error *error)
{
    const ParameterGroup *group = &matcher->file->optimizer->groups[index];
    const Tensor *flat = optimizer_group_hessian(matcher->file, index);
    uint64_t first = 0;
    for (size_t i = 0; i < group->count; i++) {
        Precision precision = {matcher->file,
                               flat ? flat : optimizer_parameter_hessian(matcher->file, group->ids[i]),
                               flat ? first : 0, group->ess, group->weight_decay};
        if (precision.hessian && !assign(matcher, tensors[i], precision, flat, error))
            return false;
        first += tensors[i]->elements;
    }
    return !flat || flat->elements == first ||
           fail(error,
                "%s does not fit: group %zu has %" PRIu64 " values, but its %zu tensors in %s have %" PRIu64,
                matcher->file->path, index, flat->elements, group->count, matcher->lora->file->path, first);
}

static bool match_optimizer(Matcher *matcher, const char *order_path, Arena *arena, Lines *warnings,
                            Error *error)
{
    const TensorFile *file = matcher->file;
    if (!file->optimizer)
        return fail(error,
                    "%s is no optimizer's state, as torch.save(optimizer.state_dict()) writes it; a file of "
                    "h by name goes with --hessian",
                    file->path);
    if (!optimizer_has_hessian(file))
        return fail(error,
                    "%s is the state of %s, which keeps no Hessian estimate (hess or h), and so gives no "
                    "variance; IVON does",
                    file->path, optimizer_kind(file));
    Order order;
    if (!order_find(&order, matcher->lora, file, order_path, arena, warnings, error))
        return false;
    for (size_t i = 0, done = 0; i < file->optimizer->count; done += file->optimizer->groups[i++].count)
        if (!match_group(matcher, i, order.tensors + done, error))
            return false;
    return true;
}

static bool match_by_name(Matcher *matcher, Error *error)
{
    const Lora *lora = matcher->lora;
    for (size_t i = 0; i < lora->file->count; i++) {
        const Tensor *tensor = &lora->file->tensors[i],
                     *hessian = tensor_file_find(matcher->file, tensor->name);
        if (hessian && lora->members[i].module && role_is_trained(lora->members[i].role) &&
            !assign(matcher, tensor, (Precision){matcher->file, hessian, 0, 1, 0}, false, error))
            return false;
    }
    return true;
}

static bool check_coverage(const Matcher *matcher, Lines *warnings, Error *error)
{
    const Lora *lora = matcher->lora;
    size_t known = 0, unknown = 0;
    for (size_t i = 0; i < lora->file->count; i++) {
        known += matcher->precisions[i].hessian != NULL;
        unknown += !matcher->precisions[i].hessian && lora->members[i].module &&
                   role_is_factor(lora->members[i].role);
    }
    if (known && unknown)
        lines_add(warnings, "%s has nothing for %zu of the LoRA's factors, which stay as they are",
                  matcher->file->path, unknown);
    if (matcher->ess_missing)
        lines_add(warnings, "%s has no ess, so 1 is assumed; --ess gives it", matcher->file->path);
    return known || fail(error, "no match: %s has nothing for any tensor of %s", matcher->file->path,
                         lora->file->path);
}

const Precision *posterior_match(const Lora *lora, const TensorFile *file, const Settings *settings,
                                 Arena *arena, Lines *warnings, Error *error)
{
    Matcher matcher = {lora, file, arena_alloc(arena, lora->file->count, sizeof(Precision)),
                       settings_number(settings, "ess"), false};
    bool by_name = settings_given(settings, "hessian");
    bool ok =
        (matcher.precisions || fail_memory(error)) &&
        (!by_name || !(settings_given(settings, "optimizer") || settings_given(settings, "order")) ||
         fail_usage(error, "--hessian goes without --optimizer and --order")) &&
        (by_name ? match_by_name(&matcher, error)
                 : match_optimizer(&matcher, settings_text(settings, "order"), arena, warnings, error)) &&
        check_coverage(&matcher, warnings, error);
    return ok ? matcher.precisions : NULL;
}

const Precision *posterior_open(const Lora *lora, const Settings *settings, Plan *plan, Error *error)
{
    if (!posterior_is_given(settings)) {
        error_set(error, ERROR_USAGE, "the variance comes from --optimizer FILE or --hessian FILE");
        return NULL;
    }
    const char *option = posterior_option(settings);
    const Model *model = plan_open_input(plan, settings_text(settings, option), option, error);
    return model ? posterior_match(lora, &model->file, settings, &plan->stream.arena, &plan->warnings, error)
                 : NULL;
}
