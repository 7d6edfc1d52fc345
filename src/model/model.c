/* Opens a model: gives each tensor its canonical key and its part, and links FP8 weights to their scales. */
#include "model/model.h"

#include "base/array.h"
#include "base/file.h"
#include "base/path.h"
#include "base/random.h"
#include "base/text.h"
#include "family/detect.h"
#include "format/layout.h"
#include "graph/leaves.h"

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

/* FP8 with a scale for each tensor, row or run of a row is multiplied out on reading. These other kinds of
 * quantisation are only named, by the last part of a tensor's name. */
static const struct {
    const char *mark, *format;
} unsupported_encodings[] = {
    {"absmax", "bitsandbytes NF4 or FP4"},
    {"quant_map", "bitsandbytes NF4 or FP4"},
    {"SCB", "bitsandbytes INT8"},
    {"wscales", "SVDQuant (Nunchaku)"},
    {"qzeros", "GPTQ or AWQ"},
    {"weight_scale_2", "NVFP4"},
    {"weight_scale_inv", "FP8 scaled in tiles"},
    {"_scale", "quanto"},
    {"W_q", "HQQ"},
    {"weight_packed", "compressed-tensors"},
    {"qweight", "GPTQ, AWQ or SVDQuant"},
};

static const char *last_part(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

static bool scale_fits(const Tensor *scale, const Tensor *weight)
{
    if (!dtype_is_computable(scale->dtype) || DTYPE_IS_FP8(scale->dtype) || scale->elements == 0)
        return false;
    return scale->elements == 1 ||
           (weight->rank && scale->shape[0] == weight->shape[0] && weight->elements % scale->elements == 0);
}

static void link_scale(Model *model, const Tensor *scale)
{
    Arena *arena = &model->file.arena;
    const char *name =
        arena_printf(arena, "%.*sweight", (int)(last_part(scale->name) - scale->name), scale->name);
    Tensor *weight = (Tensor *)tensor_file_find(&model->file, name);
    if (weight && dtype_is_computable(weight->dtype) && !weight->scale && scale_fits(scale, weight))
        weight->scale = scale;
    else if (weight && !model->unsupported_encoding)
        model->unsupported_encoding =
            arena_printf(arena, "%s with %s scales of shape %s", dtype_name(weight->dtype),
                         dtype_name(scale->dtype), tensor_shape_label(scale).text);
}

static bool is_scale_or_mark(const char *key)
{
    return equals_any(last_part(key), LIST("scale_weight", "weight_scale", "scaled_fp8", "scale_input",
                                           "input_scale", "comfy_quant"));
}

static bool has_narrow_weights(const Model *model)
{
    for (size_t i = 0; i < model->count; i++) {
        Dtype dtype = model->file.tensors[i].dtype;
        if (dtype != DTYPE_BOOL && (dtype_bits(dtype) <= 8 || dtype == DTYPE_I32 || dtype == DTYPE_U32))
            return true;
    }
    return false;
}

/* Gives scaled tensors their scales, marks the scales' entries, and sets `unscaled` and
 * `unsupported_encoding`. */
static void link_scales(Model *model)
{
    if (!has_narrow_weights(model) && !model_find(model, DENOISER_PREFIX "scaled_fp8") &&
        !model_find(model, "scaled_fp8"))
        return;
    for (size_t kind = 0; !model->unsupported_encoding && kind < COUNT_OF(unsupported_encodings); kind++)
        for (size_t i = 0; i < model->count; i++)
            if (strcmp(last_part(model->entries[i].key), unsupported_encodings[kind].mark) == 0)
                model->unsupported_encoding = unsupported_encodings[kind].format;
    uint64_t bytes[DTYPE_COUNT] = {0};
    for (ModelTensor *entry = model->entries; entry < model->entries + model->count; entry++) {
        const char *part = last_part(entry->key);
        bytes[entry->tensor->dtype] +=
            entry->part == PART_DENOISER || model->families == ONLY_UNKNOWN ? entry->tensor->bytes : 0;
        if (equals_any(part, LIST("scale_weight", "weight_scale")))
            link_scale(model, entry->tensor);
        if (is_scale_or_mark(entry->key))
            entry->part = PART_SCALE;
    }
    model->unscaled = bytes[DTYPE_F16] > bytes[DTYPE_BF16] ? DTYPE_F16 : DTYPE_BF16;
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

static void give_values(TensorFile *file)
{
    for (Tensor *tensor = file->tensors; !file->compute && tensor < file->tensors + file->count; tensor++)
        tensor->value = node_of_file(&file->arena, file, tensor);
}

/* Scales belong to stored tensors, so they are linked before any are joined. */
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
    link_scales(model);
    give_values(file);
    if (rearranged) {
        model->graph.file = file;
        model->entries = arena_alloc(&file->arena, count, sizeof *model->entries);
        model->count = spelling_join(pieces, count, model->unscaled, &model->graph, model->entries);
        for (size_t i = 0; model->unscaled && i < model->count; i++)
            model->entries[i].part =
                is_scale_or_mark(model->entries[i].key) ? PART_SCALE : model->entries[i].part;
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
    give_values(&model->file);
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
    const char *const *prefixes =
                          LIST(DENOISER_PREFIX, "net.", "diffusion_model.", "transformer.", "unet.", ""),
                      *bare = NULL;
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

Dtype model_kept_dtype(const Model *model, const Tensor *tensor)
{
    return tensor->scale && DTYPE_IS_FP8(tensor->dtype) ? model->unscaled : tensor->dtype;
}

bool model_check_readable(const Model *model, Error *error)
{
    if (model->count == 0)
        return fail(error, "%s holds no tensors", model->file.path);
    return !model->unsupported_encoding ||
           fail(error, "%s is quantised as %s, which cannot be read; use its F16, BF16 or FP8 version",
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
