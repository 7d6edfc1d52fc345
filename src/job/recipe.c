#include "job/recipe.h"

#include "base/array.h"
#include "base/path.h"
#include "format/fingerprint.h"

#include <stdlib.h>
#include <string.h>

Recipe recipe_for(const Operation *operation)
{
    return (Recipe){operation, {.tables = operation->tables}};
}

Recipe *recipes_add(Recipes *recipes, Error *error)
{
    if (!ARRAY_GROW(recipes->items, recipes->count)) {
        error_set_memory(error);
        return NULL;
    }
    recipes->items[recipes->count] = (Recipe){0};
    return &recipes->items[recipes->count++];
}

void recipes_free(Recipes *recipes)
{
    for (size_t i = 0; i < recipes->count; i++)
        settings_free(&recipes->items[i].settings);
    free(recipes->items);
    *recipes = (Recipes){0};
}

cJSON *recipe_weights_to_json(const Blocks *blocks, const double *weights)
{
    cJSON *json = cJSON_CreateObject();
    bool ok = true;
    for (int i = 0; ok && i < blocks->count; i++)
        ok = json_put(json, blocks->items[i].name, json_exact_number(weights[i]));
    return json_finish(json, ok);
}

static cJSON *describe_input(const TensorFile *file, const Fingerprint *fingerprint)
{
    cJSON *json = cJSON_CreateObject();
    return json_finish(json, json_put(json, "name", cJSON_CreateString(path_name(file->path))) &&
                                 json_put(json, "size", json_exact_number((double)file->size)) &&
                                 json_put(json, "fingerprint", cJSON_CreateString(fingerprint->text)) &&
                                 json_put(json, "sample", cJSON_CreateString(fingerprint->sample)));
}

/* A stack's options are left out where there is none, and its files are among the plan's inputs. */
static bool put_repeated(cJSON *options, const Option *option, const Settings *settings, const Plan *plan)
{
    if (option->type != OPTION_TEXT && !settings_given(settings, option->name))
        return true;
    cJSON *list = cJSON_CreateArray();
    bool ok = json_put(options, option->name, list);
    for (size_t i = 0; ok && i < plan->weights_count; i++)
        if (strcmp(plan->weights[i].option, option->name) == 0)
            ok = json_push(list, recipe_weights_to_json(&plan->blocks, plan->weights[i].values));
    bool literal = option->type != OPTION_WEIGHTS && option->type != OPTION_MODEL;
    const char *text;
    for (size_t i = 0; ok && literal && (text = settings_nth(settings, option->name, i)); i++) {
        double number;
        ok = json_push(list, option->type == OPTION_NUMBER && parse_number(text, &number)
                                 ? json_exact_number(number)
                                 : cJSON_CreateString(text));
    }
    return ok;
}

/* Defaults are written out, so that a stored recipe keeps its meaning whatever they become. */
static bool put_option(cJSON *options, const Option *option, const Settings *settings, const Plan *plan)
{
    const char *name = option->name;
    if (option->flags & OPTION_REPEATED)
        return put_repeated(options, option, settings, plan);
    if (option->type != OPTION_FLAG && !settings_text(settings, name))
        return true;
    switch (option->type) {
    case OPTION_FLAG:
        return json_put(options, name, cJSON_CreateBool(settings_given(settings, name)));
    case OPTION_INTEGER:
        return json_put(options, name, json_exact_number((double)settings_integer(settings, name)));
    case OPTION_NUMBER:
        return json_put(options, name, json_exact_number(settings_number(settings, name)));
    case OPTION_WEIGHTS:
        for (size_t i = 0; i < plan->weights_count; i++)
            if (strcmp(plan->weights[i].option, name) == 0)
                return json_put(options, name,
                                recipe_weights_to_json(&plan->blocks, plan->weights[i].values));
        return true;
    case OPTION_MODEL:
        if (!settings_choice(settings, name))
            return true; /* the file is one of the plan's inputs */
        break;
    case OPTION_CHOICE:
    case OPTION_TEXT:
        break;
    }
    return json_put(options, name, cJSON_CreateString(settings_text(settings, name)));
}

static bool fill(cJSON *json, const Recipe *recipe, const Plan *plan, Error *error)
{
    cJSON *inputs = NULL, *options = NULL;
    bool ok = json_put(json, "format", cJSON_CreateString(RECIPE_FORMAT)) &&
              json_put(json, "version", cJSON_CreateNumber(RECIPE_VERSION)) &&
              json_put(json, "operation", cJSON_CreateString(recipe->operation->name)) &&
              json_put(json, "inputs", inputs = cJSON_CreateArray()) &&
              json_put(json, "options", options = cJSON_CreateObject());
    const Option *option;
    for (size_t i = 0; ok && (option = option_at(recipe->settings.tables, i)); i++)
        ok = !(option->flags & OPTION_STORED) || put_option(options, option, &recipe->settings, plan);

    for (const Input *input = plan->inputs; ok && input < plan->inputs + plan->input_count; input++) {
        Fingerprint fingerprint;
        if (!fingerprint_file(&input->model->file, &fingerprint, error))
            return false;
        cJSON *description = describe_input(&input->model->file, &fingerprint);
        cJSON *list = input->option ? cJSON_GetObjectItemCaseSensitive(options, input->option) : inputs;
        ok = list ? json_push(list, description) : json_put(options, input->option, description);
    }
    return ok || fail_memory(error);
}

cJSON *recipe_to_json(const Recipe *recipe, const Plan *plan, Error *error)
{
    cJSON *json = cJSON_CreateObject();
    return json_finish(json, fill(json, recipe, plan, error));
}
