#include "job/job_file.h"

#include "base/file.h"
#include "base/text.h"
#include "base/yaml_json.h"
#include "format/model_files.h"
#include "job/recipe_read.h"
#include "job/toolkit_job.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_FILE_BYTES = 1 << 20,
    MAX_VALUES = 20000
};

static bool read_model(const TensorFile *file, Finder *finder, Recipes *recipes, Error *error)
{
    const char *own = cJSON_GetStringValue(json_get(file->metadata, RECIPE_METADATA_KEY));
    if (!own && !json_get(file->metadata, WEB_UI_RECIPE_KEY))
        return fail(error,
                    "it holds no recipe; `sdbench fit` can recover a merge's weights from its parents");
    Recipe *recipe = recipes_add(recipes, error);
    if (!recipe || !own)
        return recipe && recipe_from_web_ui(file->metadata, finder, recipe, error);
    cJSON *json = json_parse_copy(own, MAX_VALUES, error);
    bool ok = json ? recipe_from_json(json, finder, recipe, error) : fail_within(error, "its recipe");
    cJSON_Delete(json);
    return ok;
}

/* YAML takes in nearly all JSON, but not the escapes that Python writes for emoji. */
static bool read_text(char *text, Finder *finder, Recipes *recipes, Error *error)
{
    const char *path = finder->recipe_path;
    bool is_json = ends_with_any_case(path, ".json") || ends_with_any_case(path, ".jsonc") ||
                   strstr(text, "\"" RECIPE_FORMAT "\"");
    cJSON *json = is_json ? json_parse(text, MAX_VALUES, error) : yaml_to_json(text, MAX_VALUES, error);
    bool ok = json != NULL;
    if (ok && is_json && (json_get(json, "operation") || json_get(json, "format"))) {
        Recipe *recipe = recipes_add(recipes, error);
        ok = recipe && recipe_from_json(json, finder, recipe, error);
    } else if (ok) {
        ok = toolkit_job_read(json, path, recipes, finder->warnings, error);
    }
    cJSON_Delete(json);
    return ok;
}

bool job_file_read(const char *path, const Lines *folders, bool lenient, Recipes *recipes, Lines *warnings,
                   Error *error)
{
    TensorFile file;
    bool model = tensor_file_open(&file, path, error);
    char *text = model || is_model_file_name(path) ? NULL : file_read_text(path, MAX_FILE_BYTES, error);
    if (!model && !text)
        return false;
    Finder finder = {.recipe_path = path, .folders = folders, .lenient = lenient, .warnings = warnings};
    bool ok = model ? read_model(&file, &finder, recipes, error) : read_text(text, &finder, recipes, error);
    finder_free(&finder);
    free(text);
    if (model)
        tensor_file_close(&file);
    if (!ok)
        error->kind = ERROR_FAILED;
    return ok || fail_within(error, "%s", path);
}
