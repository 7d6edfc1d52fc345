/* What a job would leave out of a LoRA, apart from the layers that a model may rightly lack. */
#include "ops/bake/omissions.h"

#include "base/path.h"
#include "lora/keys.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void omissions_add(Omissions *omissions, const char *format, ...)
{
    if (omissions->count++)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(omissions->first, sizeof omissions->first, format, arguments);
    va_end(arguments);
}

bool omissions_add_unusable(Omissions *omissions, const LoraModule *module)
{
    if (module->problem)
        omissions_add(omissions, "module %.200s: %s", module->name, module->problem);
    else if (!lora_is_understood(module))
        omissions_add(omissions, "module %.200s: its type, %s, is not understood", module->name,
                      lora_type_label(module));
    return module->problem || !lora_is_understood(module);
}

void omissions_add_unmatched(Omissions *omissions, const LoraBinding *binding, size_t index)
{
    const LoraModule *module = &binding->lora->modules[index];
    if (!model_may_lack(binding->model, module->target ? module->target : module->name, module->part))
        omissions_add(omissions, "module %.200s matches no layer of %s; use the model that it was made for",
                      module->name, path_name(binding->model->file.path));
}

void omissions_add_unread(Omissions *omissions, const Lora *lora, const LoraModule *module)
{
    const TensorFile *file = lora->file;
    const char *start = module ? module->name : "";
    for (size_t i = tensor_file_first_from(file, start);
         i < file->count && starts_with(file->tensors[i].name, start); i++)
        if (lora->members[i].module == module && lora_tensor_is_unread(lora, &file->tensors[i]))
            omissions_add(omissions, "the tensor %.200s is not understood", file->tensors[i].name);
}

bool omissions_refuse(const Omissions *omissions, const TensorFile *file, const char *verb, bool rest_remains,
                      Step *step, Error *error)
{
    if (!omissions->count)
        return true;
    if (!rest_remains)
        return fail(error, "%s: %s", file->path, omissions->first);
    char more[48] = "";
    if (omissions->count > 1)
        append(more, sizeof more, " (%zu places; the first follows)", omissions->count);
    return step_refuse(step, ALLOW_PARTIAL, error, "part of %s cannot be %s%s: %s", file->path, verb, more,
                       omissions->first);
}

/* Each text encoder is a network of its own: SD3 and Flux checkpoints often come without T5. */
static bool lacks_network(const Model *model, const char *name, Part part)
{
    const char *rest = after_prefix(name, "text_encoders.");
    rest = rest ? rest : after_prefix(name, "conditioner.embedders.");
    if (rest)
        return !model_count_from(model, name, (size_t)(rest - name) + strcspn(rest, "."), 1);
    if (part == PART_TEXT_ENCODER && model_count_from(model, "text_encoder", strlen("text_encoder"), 1))
        return false;
    return (part == PART_TEXT_ENCODER || part == PART_VAE ||
            (part == PART_DENOISER && model->families != ONLY_UNKNOWN &&
             model_count_part(model, PART_OTHER) == 0)) &&
           model_count_part(model, part) == 0;
}

/* Whether it is one or several whole components of a name, with dots or underscores between them. */
static bool has_layer(const char *name, const char *layer)
{
    char flat[256] = "", part[64] = "";
    append(flat, sizeof flat, "_%s_", name);
    append(part, sizeof part, "_%s_", layer);
    return strstr(lora_flatten(flat), lora_flatten(part)) != NULL;
}

static bool lacks_as_a_variant(const Model *model, const char *name)
{
    for (const char *const *layer = family_variant_layers(); *layer; layer++) {
        bool lacks = has_layer(name, *layer);
        for (size_t i = 0; lacks && i < model->count; i++)
            lacks = !has_layer(model->entries[i].key, *layer);
        if (lacks)
            return true;
    }
    /* Few models use CLIP-L's projection, so checkpoints often leave it out. */
    return ends_with(name, ".transformer.text_projection.weight") && name_is_optional(name);
}

bool model_may_lack(const Model *model, const char *name, Part part)
{
    return lacks_network(model, name, part) || lacks_as_a_variant(model, name);
}
