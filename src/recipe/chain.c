/* Joins recipe files into one list of steps, and hands that list to a plan. */
#include "recipe/chain.h"

#include "base/array.h"
#include "base/memory.h"
#include "base/path.h"
#include "recipe/job_file.h"
#include "recipe/lora_tags.h"

#include <stdlib.h>
#include <string.h>

#define STILL_OPEN SIZE_MAX

typedef struct {
    char *path;
    size_t step; /* that gives its result, or STILL_OPEN */
} JoinedFile;

typedef struct {
    Recipe joined; /* only its earlier steps are used */
    JoinedFile *files;
    size_t file_count, depth;
    Allowed allowed;
    bool placed; /* the error says already which step it is about */
} Joiner;

static bool check_operand_count(const RecipeStep *step, Error *error)
{
    const Operation *operation = step->operation;
    size_t count = step->settings.operands.count;
    if (count > operation->max_operands && ends_with(operation->operands, "..."))
        return fail_usage(error, "%s takes at most %zu inputs, but %zu were given", operation->name,
                          operation->max_operands, count);
    return (count >= operation->min_operands && count <= operation->max_operands) ||
           fail_usage(error, "%s takes %s, but %zu argument%s given", operation->name, operation->operands,
                      count, count == 1 ? " was" : "s were");
}

static void replace_text(char **text, char *other)
{
    free(*text);
    *text = other;
}

/* The file may be another by the time the recipe is replayed. */
static bool inline_files(Settings *settings, Error *error)
{
    for (size_t i = 0; i < settings->count; i++) {
        Setting *setting = &settings->items[i];
        if (!(setting->option->flags & OPTION_INLINED))
            continue;
        char *lines = option_read_text(setting->text, error);
        if (!lines)
            return false;
        replace_text(&setting->text, lines);
    }
    return true;
}

static bool are_same_values(const char *a, const char *b, bool paths)
{
    size_t step;
    return strcmp(a, b) == 0 || (paths && !step_is_referenced(a, MAX_STEPS, &step) &&
                                 !step_is_referenced(b, MAX_STEPS, &step) && path_is_same_file(a, b));
}

static bool are_same_steps(const RecipeStep *first, const RecipeStep *second)
{
    const Settings *a = &first->settings, *b = &second->settings;
    bool same = first->operation == second->operation && a->count == b->count &&
                a->operands.count == b->operands.count &&
                strcmp(first->stands_for.text, second->stands_for.text) == 0 &&
                strcmp(first->stands_for.sample, second->stands_for.sample) == 0;
    for (size_t i = 0; same && i < a->count; i++)
        same = a->items[i].option == b->items[i].option &&
               are_same_values(a->items[i].text, b->items[i].text, a->items[i].option->type == OPTION_MODEL);
    for (size_t i = 0; same && i < a->operands.count; i++)
        same = are_same_values(a->operands.items[i], b->operands.items[i], true);
    return same;
}

/* Takes over the step. If it is `shared`, an equal one serves in its place. */
static bool add_step(Joiner *joiner, RecipeStep *step, bool shared, size_t *index, Error *error)
{
    Recipe *joined = &joiner->joined;
    for (*index = 0; shared && *index < joined->step_count; ++*index)
        if (are_same_steps(&joined->steps[*index], step))
            return true;
    if (joined->step_count + 1 == MAX_STEPS)
        return fail(error, "the job comes to over the limit of %d steps; write a part of it as a model first",
                    MAX_STEPS);
    *index = recipe_add_step(joined, *step);
    *step = (RecipeStep){0};
    return true;
}

/* The file that a model starts from. */
static const char *first_file(const Joiner *joiner, const char *text)
{
    for (size_t step; step_is_referenced(text, joiner->joined.step_count, &step);)
        text = joiner->joined.steps[step].settings.operands.items[0];
    return text;
}

/* NOLINTBEGIN(misc-no-recursion): cycles are refused, and the depth is limited */

static bool join_steps(Joiner *joiner, Recipe *recipe, const char *path, Error *error);

static bool join_file(Joiner *joiner, const char *path, size_t *step, Error *error)
{
    for (size_t i = 0; i < joiner->file_count; i++)
        if (path_is_same_file(joiner->files[i].path, path))
            return (*step = joiner->files[i].step) != STILL_OPEN ||
                   fail(error, "it needs %s, and so its own result; recipes cannot form a cycle", path);
    if (joiner->depth == MAX_STEPS)
        return fail(error, "recipe files are nested over the limit of %d deep", MAX_STEPS);
    size_t number = joiner->file_count;
    ARRAY_GROW(joiner->files, joiner->file_count);
    joiner->files[joiner->file_count++] = (JoinedFile){xstrdup(path), STILL_OPEN};

    Recipe recipe;
    joiner->depth++;
    bool ok =
        recipe_file_read(path, joiner->allowed, &recipe, error) && join_steps(joiner, &recipe, path, error);
    joiner->depth--;
    RecipeStep last = {.operation = recipe.operation, .settings = recipe.settings, .label = xstrdup(path)};
    ok = ok && add_step(joiner, &last, true, step, error);
    recipe.settings = last.settings;
    recipe_free(&recipe);
    free(last.label);
    joiner->files[number].step = ok ? *step : STILL_OPEN;
    return ok;
}

/* `places` says where the `count` steps before this one have gone among the joined ones. */
static bool join_inputs(Joiner *joiner, RecipeStep *step, const size_t *places, size_t count, Error *error)
{
    Settings *settings = &step->settings;
    char **text;
    size_t used;
    for (size_t i = 0; (text = settings_input_at(settings, i, NULL)); i++) {
        if (step_is_referenced(*text, count, &used))
            replace_text(text, xstrdup(step_reference(places[used]).text));
        else if (step_is_referenced(*text, MAX_STEPS, &used))
            replace_text(text, xasprintf("./%s", *text)); /* a file of that name */
    }
    const char *first = settings->operands.count ? settings->operands.items[0] : "";
    if (input_is_recipe(first)) {
        if (!join_file(joiner, first, &used, error))
            return false;
        first = joiner->joined.steps[used].settings.operands.items[0];
    }
    if (!expand_lora_tags(step->operation, settings, first_file(joiner, first), joiner->allowed.warnings,
                          error))
        return false;
    for (size_t i = 0; (text = settings_input_at(settings, i, NULL)); i++) {
        if (!input_is_recipe(*text))
            continue;
        if (!join_file(joiner, *text, &used, error))
            return false;
        replace_text(text, xstrdup(step_reference(used).text));
    }
    return true;
}

/* Moves the earlier steps to the joined ones, and makes the last refer to those. `path` is the recipe's file,
 * or NULL for the job's own, whose steps all stay apart. */
static bool join_steps(Joiner *joiner, Recipe *recipe, const char *path, Error *error)
{
    size_t places[MAX_STEPS];
    if (recipe->step_count >= MAX_STEPS)
        return fail(error, "the job has over the limit of %d steps", MAX_STEPS);
    for (size_t i = 0; i <= recipe->step_count; i++) {
        RecipeStep last = recipe_step_at(recipe, recipe->step_count);
        RecipeStep *step = i < recipe->step_count ? &recipe->steps[i] : &last;
        bool ok = check_operand_count(step, error) && inline_files(&step->settings, error) &&
                  join_inputs(joiner, step, places, i, error);
        recipe->settings = last.settings;
        if (ok && (step == &last || add_step(joiner, step, path, &places[i], error)))
            continue;
        Label number = step_reference(i);
        const char *name = step == &last ? path : step->label ? step->label : number.text;
        if (name && !joiner->placed) {
            error_prefix(error, "%s", name);
            error->kind = ERROR_FAILED;
        }
        joiner->placed = true;
        return false;
    }
    return true;
}

/* NOLINTEND(misc-no-recursion) */

static void forget_files(Joiner *joiner)
{
    for (size_t i = 0; i < joiner->file_count; i++)
        free(joiner->files[i].path);
    free(joiner->files);
}

bool recipe_expand(Recipe *recipe, Allowed allowed, Error *error)
{
    Joiner joiner = {.allowed = allowed};
    Recipe copy;
    recipe_copy(&copy, recipe); /* so that a failure leaves the recipe whole */
    bool ok = join_steps(&joiner, &copy, NULL, error);
    if (ok) {
        joiner.joined.operation = copy.operation;
        joiner.joined.settings = copy.settings;
        copy.settings = (Settings){0};
        recipe_free(recipe);
        *recipe = joiner.joined;
    } else {
        recipe_free(&joiner.joined);
    }
    recipe_free(&copy);
    forget_files(&joiner);
    return ok;
}

/* `name` is the last step's, or NULL. */
static Step *build(const Recipe *recipe, const char *name, Plan *plan, bool written, Step **built,
                   Error *error)
{
    size_t order[MAX_STEPS], count = recipe_order(recipe, order);
    for (size_t i = 0; i <= recipe->step_count; i++)
        built[i] = NULL;
    for (size_t i = 0; i < count; i++) {
        RecipeStep step = recipe_step_at(recipe, order[i]);
        Label number = step_reference(order[i]);
        bool last = i + 1 == count;
        StepRequest request = {.operation = step.operation,
                               .settings = &step.settings,
                               .name = last         ? name
                                       : step.label ? step.label
                                                    : number.text,
                               .earlier = built,
                               .earlier_count = order[i],
                               .written = last && written,
                               .stands_for = *step.stands_for.text ? &step.stands_for : NULL};
        if (!(built[order[i]] = plan_add_step(plan, &request, error)))
            return NULL;
    }
    return built[recipe->step_count];
}

Step *recipe_build_steps(const Recipe *recipe, Plan *plan, bool written, Step *built[MAX_STEPS], Error *error)
{
    return build(recipe, NULL, plan, written, built, error);
}

Step *recipe_build(const Recipe *recipe, Plan *plan, bool written, Error *error)
{
    return build(recipe, NULL, plan, written, (Step *[MAX_STEPS]){0}, error);
}

const Model *recipe_open_model(Plan *plan, const char *path, Error *error)
{
    if (!input_is_recipe(path))
        return plan_open(plan, path, error);
    Joiner joiner = {.allowed = {plan->allowed, &plan->warnings}};
    Step *step = NULL;
    size_t last;
    if (join_file(&joiner, path, &last, error)) {
        RecipeStep *steps = joiner.joined.steps;
        Recipe recipe = {steps[last].operation, steps[last].settings, steps, last};
        if (recipe_has_sweep(&recipe))
            error_set(error, ERROR_FAILED, "%s lists several values for an option, and so is not one model",
                      path);
        else
            step = build(&recipe, path, plan, false, (Step *[MAX_STEPS]){0}, error);
    }
    recipe_free(&joiner.joined);
    forget_files(&joiner);
    return step ? plan_result(step, error) : NULL;
}
