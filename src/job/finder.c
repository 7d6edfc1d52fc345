#include "job/finder.h"

#include "base/path.h"
#include "base/text.h"
#include "format/fingerprint.h"
#include "format/model_files.h"
#include "model/model.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool has_content(const char *path, Wanted wanted)
{
    struct stat status;
    TensorFile file;
    Error ignored;
    if (stat(path, &status) != 0 || (uint64_t)status.st_size != wanted.size ||
        !tensor_file_open(&file, path, &ignored))
        return false;
    Fingerprint fingerprint;
    bool same = fingerprint_file(&file, &fingerprint, &ignored) &&
                strcmp(fingerprint.text, wanted.fingerprint) == 0 &&
                (!wanted.sample || strcmp(fingerprint.sample, wanted.sample) == 0);
    tensor_file_close(&file);
    return same;
}

static bool has_name(const char *path, Wanted wanted)
{
    const char *rest = after_prefix(path_name(path), wanted.name);
    return rest && (!*rest || (!wanted.fingerprint && rest == path_extension(path)));
}

static void list_place(Finder *finder, const char *path)
{
    Error error;
    bool whole = path_is_folder(path);
    char *folder = whole ? strdup(path) : path_folder(path);
    if (!path_exists(path))
        lines_add(finder->warnings, "%s is missing, and was not searched", path);
    else if (folder && !model_files_list(folder, whole, &finder->files, &error))
        lines_add(finder->warnings, "%s", error.message);
    free(folder);
}

static void list_files(Finder *finder, const char *beside)
{
    Error error;
    if (finder->listed)
        return;
    finder->listed = true;
    model_files_list(beside, false, &finder->files, &error);
    model_files_list(".", false, &finder->files, &error);
    for (size_t i = 0; i < finder->folders->count; i++)
        list_place(finder, finder->folders->items[i]);
}

/* An output that replaced its input has that input's name. */
static bool is_candidate(const Finder *finder, const char *path)
{
    return path_exists(path) && !path_is_same_file(path, finder->recipe_path);
}

static const char *search(Finder *finder, Wanted wanted, const char *expected)
{
    const Lines *files = &finder->files;
    for (int renamed = 0; wanted.fingerprint && renamed < 2; renamed++)
        for (size_t i = 0; i < files->count; i++)
            if (has_name(files->items[i], wanted) != renamed && has_content(files->items[i], wanted)) {
                if (renamed)
                    lines_add(finder->warnings, "%s was found as %s", wanted.name, files->items[i]);
                return files->items[i];
            }
    const char *namesake = is_candidate(finder, expected) ? expected : NULL;
    for (size_t i = 0; !namesake && i < files->count; i++)
        if (has_name(files->items[i], wanted) && is_candidate(finder, files->items[i]))
            namesake = files->items[i];
    if (namesake && wanted.fingerprint)
        lines_add(finder->warnings, "%s has changed since the recipe was made, so the result will differ",
                  namesake);
    return namesake;
}

const char *finder_find(Finder *finder, Wanted wanted, Error *error)
{
    if (strchr(wanted.name, '/') || !*wanted.name) {
        error_set(error, ERROR_FAILED, "the input \"%.200s\" is not a file's name", wanted.name);
        return NULL;
    }
    const char *path = finder->recipe_path;
    const char *beside = arena_printf(&finder->arena, "%.*s", (int)(path_name(path) - path), path);
    const char *expected = beside ? arena_printf(&finder->arena, "%s%s", beside, wanted.name) : NULL;
    if (!expected) {
        error_set_memory(error);
        return NULL;
    }
    if (wanted.fingerprint && has_content(expected, wanted))
        return expected;
    list_files(finder, *beside ? beside : ".");
    const char *found = search(finder, wanted, expected);
    if (found)
        return found;
    error_set(error, ERROR_FAILED,
              "its input %.200s is not found beside it, here or in the model folders; "
              "`sdbench settings add-folder DIR` adds one",
              wanted.name);
    lines_add(finder->lenient ? finder->warnings : NULL, "%.200s is not found", wanted.name);
    return finder->lenient ? "" : NULL;
}

static bool answers_to(const char *path, const char *name)
{
    const char *end = path + strlen(path), *stem_end = path_extension(path);
    size_t length = strlen(name);
    for (int bare = 0; bare < 2; bare++, end = stem_end)
        if ((size_t)(end - path) >= length && strncasecmp(end - length, name, length) == 0 &&
            (end - length == path || *(end - length - 1) == '/'))
            return true;
    return false;
}

static bool are_copies(const char *path, const char *other)
{
    TensorFile file;
    Fingerprint fingerprint;
    Error ignored;
    if (!tensor_file_open(&file, path, &ignored))
        return false;
    bool same = fingerprint_file(&file, &fingerprint, &ignored) &&
                has_content(other, (Wanted){"", file.size, fingerprint.text, fingerprint.sample});
    tensor_file_close(&file);
    return same;
}

const char *finder_find_lora(Finder *finder, const char *name, Error *error)
{
    char *beside = path_folder(finder->recipe_path);
    list_files(finder, beside ? beside : ".");
    free(beside);
    const char *found = NULL, *other_kind = NULL;
    for (size_t i = 0; i < finder->files.count; i++) {
        const char *path = finder->files.items[i];
        if (!answers_to(path, name) || (found && are_copies(found, path)))
            continue;
        if (!file_is_lora(path)) {
            other_kind = path; /* opening it will say what it is */
        } else if (found) {
            error_set(error, ERROR_FAILED, "two LoRAs are called %.200s: %s and %s; give the path of one",
                      name, found, path);
            return NULL;
        } else {
            found = path;
        }
    }
    if (!found && !other_kind)
        error_set(error, ERROR_FAILED,
                  "no LoRA called %.200s is beside the model, here or in the model folders; `sdbench "
                  "settings add-folder DIR` adds one",
                  name);
    return found ? found : other_kind;
}

void finder_free(Finder *finder)
{
    lines_free(&finder->files);
    arena_free(&finder->arena);
}
