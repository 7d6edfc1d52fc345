/* What a file's extension says, and finding the model files in a folder. */
#include "format/model_files.h"

#include "base/path.h"
#include "base/text.h"
#include "format/diffusers/diffusers.h"
#include "format/safetensors/safetensors.h"

#include <errno.h>
#include <fts.h>
#include <string.h>

bool is_model_file_name(const char *name)
{
    static const char *const extensions[] = {".safetensors", ".sft", ".ckpt", ".pt",
                                             ".pth",         ".bin", ".gguf", SHARD_INDEX_ENDING};
    for (size_t i = 0; i < COUNT_OF(extensions); i++)
        if (ends_with_any_case(name, extensions[i]))
            return true;
    return is_component_file_name(path_name(name)); /* which adds a variant's index */
}

bool is_recipe_file_name(const char *name)
{
    return ends_with_any_case(name, ".json") && !is_model_file_name(name) &&
           !is_pipeline_index_name(path_name(name));
}

bool is_job_file_name(const char *name)
{
    return is_recipe_file_name(name) || ends_with_any_case(name, ".yaml") || ends_with_any_case(name, ".yml");
}

static int compare_names(const FTSENT **a, const FTSENT **b)
{
    return strverscmp((*a)->fts_name, (*b)->fts_name);
}

static bool is_wanted(const FTSENT *entry, bool (*has_name)(const char *name))
{
    if (entry->fts_info == FTS_D || entry->fts_info == FTS_DP || entry->fts_info == FTS_DC)
        return false;
    return entry->fts_info == FTS_DNR || has_name(entry->fts_name);
}

static bool list_files(const char *folder, bool deep, bool (*has_name)(const char *name), Lines *paths,
                       Error *error)
{
    FTS *tree = fts_open((char *[]){(char *)folder, NULL}, FTS_LOGICAL, compare_names);
    if (!tree)
        return fail_errno(error, "%s", folder);
    for (FTSENT *entry; (errno = 0, entry = fts_read(tree));) {
        if (entry->fts_level > 0 && (entry->fts_name[0] == '.' || (!deep && entry->fts_info == FTS_D)))
            fts_set(tree, entry, FTS_SKIP);
        else if (is_wanted(entry, has_name))
            lines_add(paths, "%s", entry->fts_path);
    }
    bool ok = errno == 0 || fail_errno(error, "%s", folder);
    fts_close(tree);
    return ok;
}

bool model_files_list(const char *folder, bool deep, Lines *paths, Error *error)
{
    return list_files(folder, deep, is_model_file_name, paths, error);
}

bool recipe_files_list(const char *folder, bool deep, Lines *paths, Error *error)
{
    return list_files(folder, deep, is_recipe_file_name, paths, error);
}
