/* Finds a folder's components, and chooses each one's weights among its variants. */
#include "format/diffusers/internal.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"

#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define CACHE_PREFIX "models--"
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

enum {
    MAX_COMPONENTS = 64,
    MAX_COMPONENT_NAME = 64,
    MAX_WEIGHT_SETS = 64,
    MAX_POINTER_BYTES = 1024
};

/* The files of one variant in one format. */
typedef struct {
    WeightsName name;
    const char *whole, *index, *shard; /* names, or NULL; of the shards any one */
    bool is_fetched;                   /* some weights are there, and not only an index or pointers */
} WeightSet;

typedef struct {
    WeightSet items[MAX_WEIGHT_SETS];
    size_t count;
} WeightSets;

typedef struct {
    ModelFolder *folder;
    const char *variant; /* that was asked for, or NULL */
    bool has_variant;
    Lines *others; /* if not NULL, receives the variants that were not chosen */
    Arena *arena;
} FolderReader;

static bool holds(const char *folder, const char *name)
{
    char *path = path_join(folder, name);
    bool found = path_exists(path);
    free(path);
    return found;
}

static const char *find_index(const char *folder)
{
    return holds(folder, PIPELINE_INDEX)  ? PIPELINE_INDEX
           : holds(folder, MODULAR_INDEX) ? MODULAR_INDEX
                                          : NULL;
}

const char *component_path(const ModelFolder *folder, const FolderComponent *component, const char *name,
                           Arena *arena)
{
    return arena_printf(arena, "%s/%s%s%s", folder->path, component->name, *component->name ? "/" : "", name);
}

bool is_fetched(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return false;
    char *text = status.st_size <= MAX_POINTER_BYTES
                     ? file_read_all(path, MAX_POINTER_BYTES, &(size_t){0}, &(Error){0})
                     : NULL;
    bool pointer = text && starts_with(text, LFS_POINTER_START);
    free(text);
    return !pointer;
}

static bool add_to_set(WeightSets *sets, const char *folder, const char *name, Arena *arena)
{
    WeightsName parsed;
    if (!weights_name_parse(name, &parsed))
        return true;
    WeightSet *set = sets->items;
    while (set < sets->items + sets->count &&
           (set->name.stem != parsed.stem || set->name.is_torch != parsed.is_torch ||
            strcmp(set->name.variant, parsed.variant) != 0))
        set++;
    if (set == sets->items + MAX_WEIGHT_SETS)
        return false;
    if (set == sets->items + sets->count)
        sets->items[sets->count++] = (WeightSet){.name = parsed};
    const char **slot = parsed.is_index ? &set->index : parsed.is_shard ? &set->shard : &set->whole;
    if (!*slot || strcmp(name, *slot) > 0)
        *slot = arena_printf(arena, "%s", name);
    set->is_fetched =
        set->is_fetched || (!parsed.is_index && is_fetched(arena_printf(arena, "%s/%s", folder, name)));
    return true;
}

/* What is there before what is not, the plain weights before any variant, and safetensors before .bin. */
static int compare_sets(const void *a, const void *b)
{
    const WeightSet *first = a, *second = b;
    int order = second->is_fetched - first->is_fetched;
    order = order ? order : strcmp(first->name.variant, second->name.variant);
    order = order ? order : first->name.is_torch - second->name.is_torch;
    return order ? order : strcmp(first->name.stem, second->name.stem);
}

static bool list_sets(const char *folder, WeightSets *sets, Arena *arena, Error *error)
{
    sets->count = 0;
    DIR *listing = opendir(folder);
    if (!listing)
        return fail_errno(error, "%s", folder);
    bool ok = true;
    for (const struct dirent *entry; ok && (entry = readdir(listing));)
        ok = add_to_set(sets, folder, entry->d_name, arena);
    closedir(listing);
    qsort(sets->items, sets->count, sizeof *sets->items, compare_sets);
    return ok || fail(error, "%s is over the limit of %d variants", folder, MAX_WEIGHT_SETS);
}

bool folder_holds_a_model(const char *folder)
{
    if (find_index(folder))
        return true;
    Arena arena = {0};
    WeightSets sets;
    bool found =
        holds(folder, COMPONENT_CONFIG) && list_sets(folder, &sets, &arena, &(Error){0}) && sets.count;
    arena_free(&arena);
    return found;
}

/* Hugging Face's cache keeps a repository's current files under the name that refs/main holds. */
static char *follow_cache(const char *folder)
{
    char *ref = starts_with(path_name(folder), CACHE_PREFIX) ? path_join(folder, "refs/main") : NULL;
    char *text = ref ? file_read_text(ref, NAME_MAX, &(Error){0}) : NULL;
    const char *name = text ? trim(text) : "";
    bool named = *name && !name[strspn(name, NAME_LETTERS)];
    char *target = named ? xasprintf("%s/snapshots/%s", folder, name) : xstrdup(folder);
    free(text);
    free(ref);
    return target;
}

/* The folder that a path would mean, to be freed. A name that exists has no variant, whatever it holds. */
static char *split_path(const char *path, char variant[NAME_MAX + 1])
{
    char *folder = path_without_slash(path), *mark = strrchr(path_name(folder), VARIANT_MARK);
    *variant = '\0';
    if (mark && mark[1] && mark > folder && !path_exists(folder)) {
        append(variant, NAME_MAX + 1, "%s", mark + 1);
        *mark = '\0';
    }
    char *bare = is_pipeline_index_name(path_name(folder)) && path_exists(folder) ? path_folder(folder)
                                                                                  : xstrdup(folder);
    free(folder);
    folder = path_without_slash(bare);
    free(bare);
    bare = follow_cache(folder);
    free(folder);
    return bare;
}

bool is_model_folder(const char *path)
{
    char variant[NAME_MAX + 1], *folder = split_path(path, variant);
    bool found = path_is_folder(folder) && folder_holds_a_model(folder);
    free(folder);
    return found;
}

bool is_pipeline_folder(const char *path)
{
    char variant[NAME_MAX + 1], *folder = split_path(path, variant);
    bool found = find_index(folder) != NULL;
    free(folder);
    return found;
}

static const WeightSet *choose_set(FolderReader *reader, const WeightSets *sets, const char *place,
                                   Error *error)
{
    const WeightSet *first = sets->items, *end = first + sets->count, *rival = NULL;
    for (const WeightSet *set = first; set < end; set++) {
        if (reader->variant && strcmp(set->name.variant, reader->variant) == 0) {
            reader->has_variant = true;
            return set;
        }
        if (!rival && set->is_fetched && strcmp(set->name.variant, first->name.variant) != 0)
            rival = set;
    }
    for (const WeightSet *set = first; reader->others && rival && set < end; set++)
        if (set->is_fetched && *set->name.variant && !lines_contain(reader->others, set->name.variant))
            lines_add(reader->others, "%s", set->name.variant);
    if (!rival || !*first->name.variant || reader->others)
        return first;
    error_set(error, ERROR_FAILED,
              "%s has the variants %s and %s, and no plain weights; choose one, as in %s%c%s", place,
              first->name.variant, rival->name.variant, reader->folder->path, VARIANT_MARK,
              first->name.variant);
    return NULL;
}

/* Where both are there, diffusers takes the shards and transformers the one file. */
static bool choose_weights(FolderReader *reader, FolderComponent *component, Error *error)
{
    const char *folder = component_path(reader->folder, component, "", reader->arena);
    const char *place = *component->name ? component->name : "it";
    WeightSets sets;
    if (!list_sets(folder, &sets, reader->arena, error))
        return false;
    if (!sets.count)
        return true;
    const WeightSet *set = choose_set(reader, &sets, place, error);
    if (!set)
        return false;
    bool sharded = !set->whole || (set->index && set->shard && starts_with(set->name.stem, "diffusion"));
    component->weights = sharded ? set->index : set->whole;
    return component->weights ||
           fail(error, "%s has shards such as %s, but not their index; download that too", place, set->shard);
}

bool may_have_weights(const char *name, const char *class)
{
    for (const char *const *word =
             LIST("scheduler", "tokenizer", "processor", "extractor", "guider", "guidance", "watermark");
         *word; word++)
        if (strcasestr(name, *word) || (class && strcasestr(class, *word)))
            return false;
    return true;
}

/* `class` is NULL where only a modular pipeline's own record says that there is such a component. */
static bool add_component(FolderReader *reader, const char *name, const char *class, Error *error)
{
    ModelFolder *folder = reader->folder;
    if (!*name || name[strspn(name, NAME_LETTERS)] || strlen(name) > MAX_COMPONENT_NAME)
        return fail(error, "its %s is damaged: \"%.80s\" cannot be a component's name", folder->index, name);
    FolderComponent component = {.name = arena_printf(reader->arena, "%s", name),
                                 .is_carried = strcmp(name, "safety_checker") == 0};
    const char *path = component_path(folder, &component, "", reader->arena);
    bool there = path_is_folder(path);
    if (there && !choose_weights(reader, &component, error)) {
        if (!component.is_carried)
            return false;
        component.weights = NULL;
    }
    bool lacks = !component.weights && !component.is_carried && class && may_have_weights(name, class);
    if (lacks && (!folder->missing || strcmp(name, folder->missing) < 0))
        folder->missing = component.name;
    if (there)
        folder->components[folder->count++] = component;
    return true;
}

/* [library, class], to which a modular pipeline adds a map. Anything else is a setting. */
static bool is_component(const cJSON *item)
{
    const cJSON *library = cJSON_IsArray(item) ? item->child : NULL, *class = library ? library->next : NULL;
    if (class && class->next)
        return cJSON_IsObject(class->next);
    return cJSON_IsString(library) && cJSON_IsString(class);
}

static int compare_components(const void *a, const void *b)
{
    return strcmp(((const FolderComponent *)a)->name, ((const FolderComponent *)b)->name);
}

static bool read_pipeline(FolderReader *reader, Error *error)
{
    ModelFolder *folder = reader->folder;
    const char *path = arena_printf(reader->arena, "%s/%s", folder->path, folder->index);
    char *text = file_read_text(path, MAX_FOLDER_CONFIG_BYTES, error);
    if (!text)
        return false;
    cJSON *index = json_parse(text, MAX_FOLDER_CONFIG_VALUES, error);
    bool ok = (index && (cJSON_IsObject(index) || fail(error, "it is not a JSON object"))) ||
              fail_within(error, "its %s is damaged", folder->index);
    size_t listed = 0;
    for (const cJSON *item = ok ? index->child : NULL; ok && item; item = item->next) {
        if (*item->string == '_' || !is_component(item))
            continue;
        ok = ++listed <= MAX_COMPONENTS || fail(error, "over the limit of %d components", MAX_COMPONENTS);
        if (ok && json_get(index, item->string) == item)
            ok = add_component(reader, item->string, cJSON_GetStringValue(item->child->next), error);
    }
    cJSON_Delete(index);
    free(text);
    qsort(folder->components, folder->count, sizeof *folder->components, compare_components);
    return ok;
}

/* A pipeline's UNet is sampled in the same way when it is named alone. */
static bool read_scheduler(ModelFolder *folder, Arena *arena, Error *error)
{
    const char *pipeline = folder->index ? folder->path : arena_printf(arena, "%s/..", folder->path);
    const char *path = arena_printf(arena, "%s/" SCHEDULER_CONFIG, pipeline);
    if ((!folder->index && (strcmp(path_name(folder->path), "unet") != 0 || !find_index(pipeline))) ||
        !path_exists(path))
        return true;
    stat(path, &folder->scheduler_status);
    const char *text = config_read(path, arena, error);
    if (!text)
        return false;
    folder->scheduler = path;
    folder->predicts_v = config_has(text, PREDICTION_SETTING, "\"v_prediction\"");
    folder->zero_snr = config_has(text, ZERO_SNR_SETTING, "true");
    return true;
}

static bool read_folder(FolderReader *reader, const char *path, Error *error)
{
    char variant[NAME_MAX + 1], *typed = split_path(path, variant);
    /* Recipes and messages need its name. */
    char *named = equals_any(path_name(typed), LIST(".", "..")) ? realpath(typed, NULL) : NULL;
    ModelFolder *folder = reader->folder = arena_alloc(reader->arena, 1, sizeof *folder);
    folder->path = arena_printf(reader->arena, "%s", named ? named : typed);
    free(named);
    free(typed);
    reader->variant = *variant ? arena_printf(reader->arena, "%s", variant) : NULL;
    folder->index = find_index(folder->path);
    folder->components = arena_alloc(reader->arena, MAX_COMPONENTS, sizeof *folder->components);
    if (folder->index)
        return read_pipeline(reader, error);
    folder->components[folder->count++].name = "";
    return choose_weights(reader, folder->components, error);
}

void model_folder_variants(const char *path, Lines *variants)
{
    Arena arena = {0};
    read_folder(&(FolderReader){.others = variants, .arena = &arena}, path, &(Error){0});
    arena_free(&arena);
}

bool model_folder_read(TensorFile *file, const char *path, Error *error)
{
    FolderReader reader = {.arena = &file->arena};
    bool ok = read_folder(&reader, path, error), has_weights = false;
    ModelFolder *folder = reader.folder;
    file->folder = folder;
    file->path = reader.variant
                     ? arena_printf(&file->arena, "%s%c%s", folder->path, VARIANT_MARK, reader.variant)
                     : folder->path;
    for (size_t i = 0; i < folder->count; i++)
        has_weights |= folder->components[i].weights && !folder->components[i].is_carried;
    return ok &&
           (has_weights ||
            fail(error, "none of its components has weights as safetensors or .bin; download them too")) &&
           (!reader.variant || reader.has_variant ||
            fail(error, "none of its components has the variant %.80s", reader.variant)) &&
           read_scheduler(folder, &file->arena, error);
}
