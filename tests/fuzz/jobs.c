/* ai-toolkit's job files, in YAML and JSON. */
#include "fuzz.h"

#include "base/yaml_json.h"
#include "recipe/job_file.h"

enum {
    MAX_VALUES = 20000
};

static void check_process(const Recipe *recipe)
{
    const Settings *settings = &recipe->settings;
    check_settings(settings);
    REQUIRE(!settings_given(settings, "exec") && !settings_given(settings, "force") &&
            !settings_given(settings, "allow"));
    REQUIRE(!settings_given(settings, "output") ||
            (recipe->operation == &rescale_operation && settings->operands.count == 1 &&
             settings_given(settings, "current") && settings_given(settings, "target")));
}

static void fuzz_job(const char *name, const char *data, size_t size)
{
    Recipes recipes = {0};
    Lines warnings = {0};
    Error error = {0};
    Path path = scratch_write(name, data, size);
    bool ok = job_file_read(path.text, &(Lines){0}, false, (Allowed){~0U, &warnings}, &recipes, &error);
    REQUIRE(ok ? recipes.count > 0 : starts_with(error.message, path.text));
    for (size_t i = 0; explained(ok, &error) && i < recipes.count; i++)
        check_process(&recipes.items[i]);
    recipes_free(&recipes);
    lines_free(&warnings);
}

/* Numbers keep their spelling, which must be JSON's. */
static void fuzz_yaml(const char *text)
{
    Error error = {0};
    cJSON *json = yaml_to_json(text, MAX_VALUES, NULL, &error);
    if (explained(json != NULL, &error))
        free(check_printed(json));
}

void fuzz_one(char mode, char *data, size_t size)
{
    if (mode == 'y' || mode == 'j')
        fuzz_job(mode == 'y' ? "job.yaml" : "job.json", data, size);
    else if (mode == 't')
        fuzz_yaml(data);
}
