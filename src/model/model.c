/* Opens a model: gives each tensor its canonical key and its part. */
#include "model/model.h"

#include "base/array.h"
#include "base/file.h"
#include "base/path.h"
#include "base/random.h"
#include "base/text.h"
#include "family/detect.h"
#include "format/layout.h"
#include "graph/leaves.h"
#include "model/lost_axes.h"
#include "model/quantised.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_CONFIG_BYTES = 4 << 20
};

static int compare_keys(const void *a, const void *b)
{
    return strcmp(((const ModelTensor *)a)->key, ((const ModelTensor *)b)->key);
}

static size_t hint_of(const Model *model, const char *key)
{
    uint64_t hash = 0, word;
    size_t length = strlen(key);
    for (; length >= sizeof word; length -= sizeof word, key += sizeof word) {
        memcpy(&word, key, sizeof word);
        hash = (hash ^ hash >> 32 ^ word) * 0x9E3779B97F4A7C15U;
    }
    for (word = 0; length; length--)
        word = word << 8 | (unsigned char)*key++;
    return random_bits(hash, word) & (model->hint_count - 1);
}

/* Keys share long prefixes, which makes a binary search slow. One whose place is taken is left to that. */
static void add_hints(Model *model)
{
    for (model->hint_count = 1; model->hint_count < 4 * model->count;)
        model->hint_count *= 2;
    uint32_t *hints = arena_alloc(&model->file.arena, model->hint_count, sizeof *hints);
    for (size_t i = 0; i < model->count; i++)
        hints[hint_of(model, model->entries[i].key)] = (uint32_t)i;
    model->hints = model->count ? hints : NULL;
}

static void index_checkpoint(Model *model)
{
    TensorFile *file = &model->file;
    size_t count;
    const Piece *pieces = spelling_read(&model->spelling, file, family_first(model->families), &count);
    model->entries = model->stored = arena_alloc(&file->arena, file->count, sizeof *model->stored);
    bool rearranged = false;
    for (const Piece *piece = pieces; piece < pieces + count; piece++) {
        rearranged |= !piece_is_as_stored(piece);
        if (piece->arrangement.of_other.first == 0)
            model->stored[model->count++] =
                (ModelTensor){piece->key, piece->stored, name_part(piece->key),
                              piece->key == piece->stored->name ? NULL : piece->stored->name};
    }
    if (rearranged) {
        model->graph.file = file;
        model->entries = arena_alloc(&file->arena, count, sizeof *model->entries);
        model->count = spelling_join(pieces, count, &model->graph, model->entries);
    }
    add_hints(model);
}

/* An operation names its result's tensors by their keys. */
static void index_result(Model *model, const Model *like)
{
    TensorFile *file = &model->file;
    model->count = file->count;
    model->entries = model->stored = arena_alloc(&file->arena, model->count, sizeof *model->entries);
    for (size_t i = 0; i < model->count; i++) {
        const char *key = file->tensors[i].name;
        const char *name =
            like ? like->entries[i].stored_name : spelling_name(&model->spelling, key, &file->arena);
        model->entries[i] = (ModelTensor){
            key, &file->tensors[i], like ? like->entries[i].part : name_part(key), name == key ? NULL : name};
    }
    if (!like)
        add_hints(model);
}

/* A LoRA's entries keep the file's names and order, so that they line up with its `members`. */
static void index_lora(Model *model)
{
    model->count = model->file.count;
    model->entries = model->stored = arena_alloc(&model->file.arena, model->count, sizeof *model->entries);
    for (size_t i = 0; i < model->count; i++) {
        const LoraModule *module = model->lora->members[i].module;
        const Tensor *tensor = &model->file.tensors[i];
        Part part = module                                      ? module->part
                    : name_part(tensor->name) == PART_OPTIMIZER ? PART_OPTIMIZER
                                                                : PART_OTHER;
        model->entries[i] = (ModelTensor){tensor->name, tensor, part, NULL};
    }
}

void model_index(Model *model)
{
    TensorFile *file = &model->file;
    model->lora = lora_read(file);
    model->families =
        model->lora ? FAMILY_BIT(model->lora->family) : family_detect(file->tensors, file->count);
    if (model->lora)
        index_lora(model);
    else if (file->compute)
        index_result(model, NULL);
    else
        index_checkpoint(model);
    model->kind = model->lora                              ? KIND_LORA
                  : model_count_part(model, PART_DENOISER) ? KIND_CHECKPOINT
                                                           : KIND_OTHER;
}

bool model_index_like(Model *model, const Model *like)
{
    const Tensor *tensors = model->file.tensors;
    bool alike = !like->lora && model->file.count == like->count;
    for (size_t i = 0; alike && i < like->count; i++)
        alike = tensors[i].name == like->entries[i].key &&
                tensor_same_shape(&tensors[i], like->entries[i].tensor);
    if (!alike)
        return false;
    model->kind = like->kind;
    model->families = like->families;
    model->hints = like->hints;
    model->hint_count = like->hint_count;
    index_result(model, like);
    return true;
}

bool model_open(Model *model, const char *path, Error *error)
{
    *model = (Model){0};
    if (!tensor_file_open(&model->file, path, error))
        return false;
    if (!model->file.folder)
        model->config_path = arena_printf(&model->file.arena, "%.*s" CONFIG_EXTENSION,
                                          (int)(path_extension(path) - path), path);
    restore_lost_axes(&model->file);
    model->unsupported_encoding = quantised_open(&model->file);
    model_index(model);
    return true;
}

void model_close(Model *model)
{
    graph_free(&model->graph);
    tensor_file_close(&model->file);
}

void model_show_as_stored(Model *model)
{
    if (model->entries != model->stored)
        model->hints = NULL;
    model->entries = model->stored;
    model->count = model->file.count;
}

bool model_read_config(const Model *model, char **text, size_t *size, Error *error)
{
    *text = NULL;
    *size = 0;
    return !model->config_path || access(model->config_path, F_OK) != 0 ||
           (*text = file_read_all(model->config_path, MAX_CONFIG_BYTES, size, error)) ||
           fail_within(error, "the config of %s", path_name(model->file.path));
}

const ModelTensor *model_find(const Model *model, const char *key)
{
    const ModelTensor *hinted = model->hints ? &model->entries[model->hints[hint_of(model, key)]] : NULL;
    if (hinted && strcmp(hinted->key, key) == 0)
        return hinted;
    return bsearch(&(ModelTensor){.key = key}, model->entries, model->count, sizeof *model->entries,
                   compare_keys);
}

static const ModelTensor *find_spelt(const Model *model, const char *prefix, const char *stem, size_t length,
                                     const char *ending)
{
    char key[512];
    return snprintf(key, sizeof key, "%s%.*s%s", prefix, (int)length, stem, ending) < (int)sizeof key
               ? model_find(model, key)
               : NULL;
}

const ModelTensor *model_find_twin(const Model *model, const char *key)
{
    const ModelTensor *twin = model_find(model, key);
    if (twin)
        return twin;
    if (key[spelling_original_length(key)])
        return find_spelt(model, "", key, spelling_original_length(key), "");
    const char *inner = starts_with(key, PIPELINE_PREFIX) ? NULL : name_within_vae(key);
    if (inner)
        return find_spelt(model, *key == 'v' ? "first_stage_model." : "vae.", inner, strlen(inner), "");
    if (name_part(key) != PART_DENOISER && name_part(key) != PART_OTHER)
        return NULL;
    const char *const *prefixes = ANY_DENOISER_PREFIX, *bare = NULL;
    for (const char *const *prefix = prefixes; !bare; prefix++)
        bare = after_prefix(key, *prefix);
    const char *other = ends_with(bare, "_norm.scale")    ? ".weight"
                        : ends_with(bare, "_norm.weight") ? ".scale"
                                                          : NULL;
    for (; !twin && *prefixes; prefixes++) {
        twin = find_spelt(model, *prefixes, bare, strlen(bare), "");
        if (!twin && other)
            twin = find_spelt(model, *prefixes, bare, (size_t)(strrchr(bare, '.') - bare), other);
    }
    return twin && (twin->part == PART_DENOISER || twin->part == PART_OTHER) ? twin : NULL;
}

size_t model_first_from(const Model *model, const char *prefix, size_t length)
{
    size_t low = 0, high = model->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (strncmp(model->entries[middle].key, prefix, length) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

size_t model_count_from(const Model *model, const char *prefix, size_t length, size_t most)
{
    size_t first = model_first_from(model, prefix, length), i = first;
    while (i < model->count && i - first < most && strncmp(model->entries[i].key, prefix, length) == 0)
        i++;
    return i - first;
}

bool model_is_in_denoiser(const Model *model, const ModelTensor *entry)
{
    return entry->part == PART_DENOISER ||
           (entry->part == PART_OTHER && model->kind == KIND_OTHER && model->families & ONLY_UNKNOWN);
}

size_t model_count_part(const Model *model, Part part)
{
    size_t count = 0;
    for (size_t i = 0; i < model->count; i++)
        count += model->entries[i].part == part;
    return count;
}

Dtype model_main_dtype(const Model *model)
{
    uint64_t bytes[DTYPE_COUNT] = {0};
    Dtype most = DTYPE_F32;
    for (size_t i = 0; i < model->count; i++) {
        const Tensor *tensor = model->entries[i].tensor;
        bytes[tensor->dtype] += tensor->bytes;
        if (bytes[tensor->dtype] > bytes[most])
            most = tensor->dtype;
    }
    return most;
}

Label model_type_label(const Model *model)
{
    return type_mix_main(model->file.tensors, model->file.count);
}

bool model_check_readable(const Model *model, Error *error)
{
    if (model->count == 0)
        return fail(error, "%s holds no tensors", model->file.path);
    return !model->unsupported_encoding ||
           fail(error, "%s is quantised as %s; that cannot be read, so use its BF16, INT8 or GGUF version",
                model->file.path, model->unsupported_encoding);
}

bool model_shared_family(const Model *const *models, size_t count, Family *family, Error *error)
{
    FamilySet shared = ~(FamilySet)0;
    for (size_t i = 0; i < count; i++)
        shared &= models[i]->families;
    if (shared) {
        *family = family_first(shared);
        return true;
    }
    error_set(error, ERROR_FAILED, "different families:");
    for (size_t i = 0; i < count; i++)
        append(error->message, sizeof error->message, "%s %s is %s", i ? "," : "",
               path_name(models[i]->file.path), family_label(family_first(models[i]->families)));
    return false;
}

void model_blocks(const Model *model, Family family, Blocks *blocks, int *assigned)
{
    if (!model->lora) {
        blocks_of_entries(blocks, family, SIZE_AS_FOUND, model->entries, model->count, assigned);
        return;
    }
    *blocks = model->lora->blocks;
    for (size_t i = 0; assigned && i < model->count; i++)
        assigned[i] = model->lora->members[i].module ? model->lora->members[i].module->block : NO_BLOCK;
}

const char *model_kind_id(ModelKind kind)
{
    return kind == KIND_CHECKPOINT ? "checkpoint" : kind == KIND_LORA ? "lora" : "other";
}

const Lora *model_as_lora(const Model *model, Error *error)
{
    if (!model->lora)
        error_set(error, ERROR_FAILED, "%s is %s", model->file.path,
                  model->kind == KIND_CHECKPOINT ? "a checkpoint, not a LoRA"
                                                 : "not a LoRA: its tensors are not named like a LoRA's");
    return model->lora;
}

bool file_is_lora(const char *path)
{
    Model model;
    Error ignored;
    if (!model_open(&model, path, &ignored))
        return false;
    bool lora = model.lora != NULL;
    model_close(&model);
    return lora;
}
