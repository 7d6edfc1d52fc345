/* lora apply: a merge of one model, with a stack of LoRAs. */
#include "format/metadata.h"
#include "ops/input.h"
#include "ops/lora/stack.h"
#include "ops/merge/merger.h"
#include "ops/operation.h"

static bool plan_apply(const Settings *settings, Plan *plan, Error *error)
{
    const Model *model =
        input_open_checkpoint(plan, settings->operands.items[0], NULL,
                              "but the checkpoint comes first; `sdbench lora merge` joins LoRAs", error);
    if (!model)
        return false;
    int *block_of = arena_alloc(&plan->stream.arena, model->count, sizeof *block_of);
    Merger merger = {.settings = settings, .plan = plan, .models = {model}, .count = 1};
    return (block_of || fail_memory(error)) &&
           model_blocks(model, family_first(model->families), &plan->blocks, block_of, error) &&
           bake_plan(&merger.bake, model, block_of, settings, plan, apply_operation.first_lora, error) &&
           stream_add_sink(&plan->stream, settings_text(settings, "output"),
                           metadata_inherit(model->file.metadata), error) &&
           merger_fill_sink(&merger, error) && plan_copy_config(plan, model, error);
}

const Operation apply_operation = {
    .name = "lora apply",
    .summary = "bake LoRAs, or a prompt's <lora:...> tags, into a checkpoint",
    .operands = "MODEL LORA...",
    .min_operands = 2,
    .max_operands = 1 + MAX_STACK,
    .first_lora = 2,
    .tables = (const Option *const[]){output_options, stack_options, sweep_options, device_options,
                                      common_options, NULL},
    .plan = plan_apply,
};
