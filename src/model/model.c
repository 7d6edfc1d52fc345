#include "model/model.h"

#include "base/path.h"
#include "base/text.h"
#include "model/quantised.h"

#include <stdlib.h>
#include <string.h>

static int compare_keys(const void *a, const void *b)
{
    return strcmp(((const Entry *)a)->key, ((const Entry *)b)->key);
}

static bool is_bare(const Model *model)
{
    bool found = false;
    for (size_t i = 0; i < model->file.count; i++) {
        const char *name = model->file.tensors[i].name;
        if (starts_with(name, DENOISER_PREFIX))
            return false;
        found |= family_has_denoiser_name(model->families, name);
    }
    return found;
}

static const char *choose_key(Model *model, const char *name)
{
    const char *text_model = name_after_missing_text_model(name);
    bool bare = model->bare && family_has_denoiser_name(model->families, name);
    if (!text_model && !bare)
        return name;
    const char *key = arena_printf(&model->file.arena, "%s%s", bare ? DENOISER_PREFIX : TEXT_MODEL_PREFIX,
                                   bare ? name : text_model);
    if (key && tensor_file_find(&model->file, key))
        return name; /* the file holds both spellings, and neither may be lost */
    return key;
}

static bool index_entries(Model *model)
{
    model->count = model->file.count;
    model->entries = arena_alloc(&model->file.arena, model->count, sizeof *model->entries);
    if (!model->entries)
        return false;
    model->bare = is_bare(model);
    for (size_t i = 0; i < model->count; i++) {
        const Tensor *tensor = &model->file.tensors[i];
        const char *key = choose_key(model, tensor->name);
        if (!key)
            return false;
        model->entries[i] = (Entry){key, tensor, name_part(key)};
    }
    qsort(model->entries, model->count, sizeof *model->entries, compare_keys);
    return quantised_link(model);
}

static bool index_lora(Model *model)
{
    model->count = model->file.count;
    model->entries = arena_alloc(&model->file.arena, model->count, sizeof *model->entries);
    for (size_t i = 0; model->entries && i < model->count; i++) {
        const LoraModule *module = model->lora->members[i].module;
        const Tensor *tensor = &model->file.tensors[i];
        Part part = module                                      ? module->part
                    : name_part(tensor->name) == PART_OPTIMIZER ? PART_OPTIMIZER
                                                                : PART_OTHER;
        model->entries[i] = (Entry){tensor->name, tensor, part};
    }
    return model->entries != NULL;
}

bool model_open(Model *model, const char *path, Error *error)
{
    *model = (Model){0};
    if (!tensor_file_open(&model->file, path, error))
        return false;
    bool ok = lora_read(&model->file, &model->lora, error);
    model->families =
        model->lora ? FAMILY_BIT(model->lora->family) : family_detect(model->file.tensors, model->file.count);
    if (!ok || !(model->lora ? index_lora(model) : index_entries(model))) {
        model_close(model);
        return fail_memory(error);
    }
    model->kind = model->lora                              ? KIND_LORA
                  : model_count_part(model, PART_DENOISER) ? KIND_CHECKPOINT
                                                           : KIND_OTHER;
    return true;
}

void model_close(Model *model)
{
    tensor_file_close(&model->file);
}

const Entry *model_find(const Model *model, const char *key)
{
    return bsearch(&(Entry){.key = key}, model->entries, model->count, sizeof *model->entries, compare_keys);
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
    return !model->unreadable ||
           fail(error, "%s is quantised as %s, which cannot be read; use its F16, BF16 or FP8 version",
                model->file.path, model->unreadable);
}

bool model_shared_family(const Model *const *models, size_t count, Family *family, Error *error)
{
    FamilySet shared = ~0U;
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

bool model_blocks(const Model *model, Family family, Blocks *blocks, int *assigned, Error *error)
{
    if (!model->lora)
        return blocks_of_entries(blocks, family, model->entries, model->count, assigned) ||
               fail_memory(error);
    *blocks = model->lora->blocks;
    for (size_t i = 0; assigned && i < model->count; i++)
        assigned[i] = model->lora->members[i].module ? model->lora->members[i].module->block : NO_BLOCK;
    return true;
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
