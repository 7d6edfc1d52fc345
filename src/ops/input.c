#include "ops/input.h"

const Lora *input_open_lora(Plan *plan, const char *path, const char *option, Error *error)
{
    const Model *model = plan_open_input(plan, path, option, error);
    return model ? model_as_lora(model, error) : NULL;
}

const Model *input_open_checkpoint(Plan *plan, const char *path, const char *option, const char *advice,
                                   Error *error)
{
    const Model *model = plan_open_input(plan, path, option, error);
    if (!model || !model->lora)
        return model && model_check_readable(model, error) ? model : NULL;
    error_set(error, ERROR_FAILED, "%s is a LoRA, %s", model->file.path, advice);
    if (option)
        error_prefix(error, "--%s", option);
    return NULL;
}
