#include "ops/inspect/inspection.h"

#include "base/text.h"

bool inspection_open(Inspection *inspection, const char *path, size_t trigger_limit, Error *error)
{
    *inspection = (Inspection){0};
    Model *model = &inspection->model;
    if (!model_open(model, path, error))
        return false;
    lines_extend(&inspection->warnings, &model->file.warnings);
    card_read_triggers(&model->file, trigger_limit, &inspection->triggers, &inspection->warnings);
    Family declared = card_declared_family(model->file.metadata);
    if (model->lora && declared != FAMILY_UNKNOWN && model->lora->family != FAMILY_UNKNOWN &&
        declared != model->lora->family)
        lines_add(&inspection->warnings, "%s: its metadata says %s, but its modules are for %s", path,
                  family_label(declared), family_label(model->lora->family));
    return true;
}

void inspection_close(Inspection *inspection)
{
    strength_free(&inspection->strength);
    lines_free(&inspection->warnings);
    triggers_free(&inspection->triggers);
    model_close(&inspection->model);
}

bool inspection_hash(Inspection *inspection, Error *error)
{
    const TensorFile *file = &inspection->model.file;
    inspection->hashed =
        hash_file(file, &inspection->hashes, error) && tensor_file_check_unchanged(file, error);
    for (const char *const *key = inspection->hashes.stale; inspection->hashed && *key; key++)
        lines_add(&inspection->warnings, "%s: its stored %s is stale: the file has another", file->path,
                  *key);
    return inspection->hashed;
}

bool inspection_measure(Inspection *inspection, const Effort *effort, Error *error)
{
    const Lora *lora = inspection->model.lora;
    if (!lora)
        return true;
    strength_free(&inspection->strength);
    if (!strength_measure(&inspection->strength, lora, effort, error))
        return false;
    strength_remarks(&inspection->strength, lora, &inspection->warnings);
    return true;
}

const char *without_path(const char *message, const char *path)
{
    const char *rest = after_prefix(message, path);
    return rest && starts_with(rest, ": ") ? rest + 2 : message;
}
