#include "job/sweep.h"

#include "base/path.h"
#include "base/text.h"
#include "model/weights.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const Recipe *recipe;
    Sweep *sweep;
    const char *values[MAX_SWEEP];
    size_t value_count;
    size_t index; /* among the values of a repeated option */
} Expander;

static bool refuse_size(Error *error)
{
    return fail_usage(error, "over the limit of %d outputs", MAX_SWEEP);
}

static bool add_value(Expander *expander, const char *text, Error *error)
{
    if (expander->value_count == MAX_SWEEP)
        return refuse_size(error);
    return (expander->values[expander->value_count++] = arena_printf(&expander->sweep->arena, "%s", text)) ||
           fail_memory(error);
}

/* Both ends are included, and the values are as round as the step. */
static bool add_range(Expander *expander, char *text, Error *error)
{
    double numbers[3];
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (!text || !parse_number(trim(strsep(&text, ":")), &numbers[i]) || (i == 2 && text))
            return fail_usage(error, "a range is FIRST:LAST:STEP, as in 0:1:0.25");
    double first = numbers[0], step = copysign(numbers[2], numbers[1] - first),
           steps = (numbers[1] - first) / step;
    if (step == 0)
        return fail_usage(error, "a range's step cannot be 0");
    if (steps > 0 && steps < 1 - 1e-9)
        return fail_usage(error, "the step is longer than the range; a range is FIRST:LAST:STEP");
    for (int i = 0; i <= steps + 1e-9; i++) {
        Label label = {""};
        double value = first + i * step;
        append(label.text, sizeof label.text, "%.12g", fabs(value) < 1e-9 * fabs(step) ? 0 : value);
        if (!add_value(expander, label.text, error))
            return false;
    }
    return true;
}

static bool read_values(Expander *expander, char *text, Error *error)
{
    const char *separator = strchr(text, ';') ? ";" : ",";
    for (text = trim_any(text, " \t\r\n[](),;"); text;) {
        char *field = trim(strsep(&text, separator));
        double value;
        if (!*field)
            return fail_usage(error, "a value is missing");
        if (strchr(field, ',') && parse_number(field, &value))
            *strchr(field, ',') = '.';
        if (!(strchr(field, ':') ? add_range(expander, field, error) : add_value(expander, field, error)))
            return false;
    }
    return true;
}

static const char *output_for(const Expander *expander, const char *label)
{
    const char *pattern = settings_text(&expander->recipe->settings, "output"), *name = "";
    for (const char *place; name && (place = strstr(pattern, SWEEP_PLACE));
         pattern = place + strlen(SWEEP_PLACE))
        name =
            arena_printf(&expander->sweep->arena, "%s%.*s%s", name, (int)(place - pattern), pattern, label);
    return name ? arena_printf(&expander->sweep->arena, "%s%s", name, pattern) : NULL;
}

static bool add_variant(const Expander *expander, const char *option, const char *value, const char *label,
                        Error *error)
{
    Sweep *sweep = expander->sweep;
    if (sweep->count == MAX_SWEEP)
        return refuse_size(error);
    char *safe = value && label ? arena_printf(&sweep->arena, "%s", label) : NULL;
    for (char *slash = safe; slash && (slash = strchr(slash, '/'));)
        *slash = '_';
    const char *output = safe ? output_for(expander, safe) : NULL;
    if (!output)
        return fail_memory(error);
    for (size_t i = 0; i < sweep->count; i++)
        if (strcmp(sweep->labels[i], safe) == 0)
            return fail_usage(error, "%.40s is given twice", safe);
    sweep->labels[sweep->count] = safe;
    Recipe *variant = &sweep->variants[sweep->count++];
    variant->operation = expander->recipe->operation;
    bool ok = settings_copy(&variant->settings, &expander->recipe->settings, error);
    settings_unset(&variant->settings, "sweep");
    return ok && settings_set_nth(&variant->settings, option, expander->index, value, error) &&
           settings_set(&variant->settings, "output", output, error);
}

static bool is_sweepable(const Option *option)
{
    return option->flags & OPTION_STORED && option->type != OPTION_FLAG && option->type != OPTION_TEXT &&
           !(option->flags & OPTION_REPEATED && option->type == OPTION_MODEL);
}

static bool refuse_name(const Expander *expander, const char *name, const Blocks *blocks, Error *error)
{
    error_set(error, ERROR_USAGE, "\"%.40s\" cannot be swept; these can:", name);
    const Option *option;
    for (size_t i = 0; (option = option_at(expander->recipe->settings.tables, i)); i++)
        if (is_sweepable(option) &&
            (!(option->flags & OPTION_REPEATED) || settings_given(&expander->recipe->settings, option->name)))
            append(error->message, sizeof error->message, " %s,", option->name);
    append(error->message, sizeof error->message, " the blocks ");
    blocks_describe(blocks, error->message, sizeof error->message);
    append(error->message, sizeof error->message, ", or " SWEEP_EACH_BLOCK " for each in turn");
    return false;
}

static bool vary_blocks(const Expander *expander, const Plan *probe, const PlanWeights *weights, char *name,
                        Error *error)
{
    const Blocks *blocks = &probe->blocks;
    Arena *arena = &expander->sweep->arena;
    bool each = strcasecmp(name, SWEEP_EACH_BLOCK) == 0;
    char first[16] = "";
    append(first, sizeof first, "%.*s", (int)strcspn(name, "-"), name);
    if (!each && blocks_find(blocks, first) == NO_BLOCK)
        return refuse_name(expander, name, blocks, error);
    char *start = weights_print(weights->values, blocks->count);
    bool ok = start || fail_memory(error);
    for (int block = 0; ok && block < (each ? blocks->count : 1); block++) {
        const char *which = each ? blocks->items[block].name : name;
        for (size_t i = 0; ok && i < expander->value_count && (!each || blocks->items[block].tensors); i++) {
            const char *value = expander->values[i];
            const char *label = !each                        ? value
                                : expander->value_count == 1 ? which
                                                             : arena_printf(arena, "%s-%s", which, value);
            ok = add_variant(expander, weights->option, arena_printf(arena, "%s,%s=%s", start, which, value),
                             label, error);
        }
    }
    free(start);
    return ok;
}

/* "IN04" is of the first weights that the operation has, and "beta:IN04" of those named. */
static bool sweep_blocks(Expander *expander, Plan *plan, char *name, Error *error)
{
    const char *option = strchr(name, ':') ? trim(strsep(&name, ":")) : NULL;
    Plan probe = {.lender = plan};
    bool ok = expander->recipe->operation->plan(&expander->recipe->settings, &probe, error);
    size_t index = 0;
    while (option && index < probe.weights_count &&
           strcmp(plan_weights_name(&probe.weights[index]).text, option) != 0)
        index++;
    expander->index = index < probe.weights_count ? probe.weights[index].index : 0;
    ok = ok &&
         (index < probe.weights_count ||
          fail_usage(error, "this job has no block weights named %.40s", option ? option : name)) &&
         vary_blocks(expander, &probe, &probe.weights[index], trim(name), error);
    lines_extend_unique(&plan->warnings, &probe.warnings);
    plan_free(&probe);
    return ok;
}

/* "strength2" is the second LoRA's. */
static const Option *find_swept(Expander *expander, const char *name)
{
    const Settings *settings = &expander->recipe->settings;
    const Option *option;
    for (size_t i = 0; (option = option_at(settings->tables, i)); i++) {
        const char *number = is_sweepable(option) ? after_prefix(name, option->name) : NULL;
        if (!number || number[strspn(number, "0123456789")])
            continue;
        expander->index = *number ? strtoul(number, NULL, 10) - 1 : 0;
        if (option->flags & OPTION_REPEATED ? expander->index < settings_count(settings, "strength")
                                            : !*number)
            break;
    }
    return option;
}

static bool expand(Expander *expander, Plan *plan, Error *error)
{
    const Settings *settings = &expander->recipe->settings;
    Sweep *sweep = expander->sweep;
    const char *output = settings_text(settings, "output");
    if (!strstr(path_name(output), SWEEP_PLACE) || strstr(output, SWEEP_PLACE) < path_name(output))
        return fail_usage(error, "the output's name, and not its folder, needs " SWEEP_PLACE
                                 " where the value goes, as in mix-{}" SAFETENSORS_EXTENSION);
    char *values = arena_printf(&sweep->arena, "%s", settings_text(settings, "sweep"));
    sweep->variants = arena_alloc(&sweep->arena, MAX_SWEEP, sizeof(Recipe));
    sweep->labels = arena_alloc(&sweep->arena, MAX_SWEEP, sizeof(char *));
    if (!values || !sweep->variants || !sweep->labels)
        return fail_memory(error);
    char *name = trim(strsep(&values, "="));
    if (!read_values(expander, values, error))
        return false;
    const Option *option = find_swept(expander, name);
    if (!option)
        return sweep_blocks(expander, plan, name, error);
    for (size_t i = 0; i < expander->value_count; i++)
        if (!add_variant(expander, option->name, expander->values[i], expander->values[i], error))
            return false;
    return true;
}

bool sweep_expand(const Recipe *recipe, Plan *plan, Sweep *sweep, Error *error)
{
    *sweep = (Sweep){0};
    bool ok = expand(&(Expander){.recipe = recipe, .sweep = sweep}, plan, error);
    if (!ok && error->kind == ERROR_USAGE)
        error_prefix(error, "--sweep");
    return ok;
}

void sweep_free(Sweep *sweep)
{
    for (size_t i = 0; i < sweep->count; i++)
        settings_free(&sweep->variants[i].settings);
    arena_free(&sweep->arena);
    *sweep = (Sweep){0};
}
