#include "ops/inspect/report.h"

#include "format/torch/optimizer.h"
#include "ops/inspect/census.h"

#include <math.h>
#include <stdlib.h>

/* Nothing is copied, since a folder's report has millions of strings. */
static bool put(cJSON *object, const char *key, cJSON *item)
{
    return json_finish(item, cJSON_AddItemToObjectCS(object, key, item)) != NULL;
}

static bool put_text(cJSON *object, const char *key, const char *text)
{
    return put(object, key, text ? cJSON_CreateStringReference(text) : cJSON_CreateNull());
}

static bool put_number(cJSON *object, const char *key, double value)
{
    return put(object, key, json_exact_number(value));
}

static bool put_block(cJSON *object, const Blocks *blocks, int block)
{
    return put(object, "block",
               block == NO_BLOCK ? cJSON_CreateNull() : cJSON_CreateString(blocks->items[block].name));
}

static cJSON *numbers(const double *values, size_t count)
{
    cJSON *json = cJSON_CreateArray();
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = json_push(json, json_exact_number(values[i]));
    return json_finish(json, ok);
}

static bool put_measure(cJSON *json, const Measure *measure)
{
    bool partial = measure->outcome == MEASURED_WITHOUT_BASE;
    return put_number(json, "norm", partial ? NAN : measure->norm) &&
           (!partial || put_number(json, "low_rank_norm", measure->norm)) &&
           (measure->bias_norm == 0 || put_number(json, "bias_norm", measure->bias_norm)) &&
           (!measure->spectrum || put(json, partial ? "low_rank_singular_values" : "singular_values",
                                      numbers(measure->spectrum, measure->spectrum_count))) &&
           (measure->outcome == MEASURED || put_text(json, "note", outcome_remark(measure->outcome)));
}

static bool put_target(cJSON *json, const LoraModule *module)
{
    uint64_t row;
    return put_text(json, "target", module->target) &&
           (!lora_first_row(module, &row) ||
            put(json, "target_rows", numbers((double[]){(double)row, (double)(row + module->rows)}, 2))) &&
           (module->portion != PORTION_TRANSPOSED || put_text(json, "target_layout", "transposed")) &&
           (module->portion != PORTION_SWAPPED || put_text(json, "target_layout", "halves_swapped"));
}

static cJSON *module_to_json(const Lora *lora, const LoraModule *module, const Measure *measure)
{
    cJSON *json = cJSON_CreateObject();
    return json_finish(
        json, put_text(json, "name", module->name) && put_text(json, "type", lora_type_id(module)) &&
                  put_block(json, &lora->blocks, module->block) &&
                  put_number(json, "rank", module->rank ? (double)module->rank : NAN) &&
                  put_number(json, "alpha", module->alpha) &&
                  put_number(json, "scale", module->scale * module->scalar) && put_target(json, module) &&
                  (!lora_needs_base(module) || put(json, "needs_base", cJSON_CreateTrue())) &&
                  (!module->problem || put_text(json, "problem", module->problem)) &&
                  (!measure || put_measure(json, measure)));
}

static bool put_total(cJSON *json, const Total *total)
{
    bool whole = !total->partial && !total->missing;
    return put_number(json, "norm", whole ? total->norm : NAN) &&
           put_number(json, "largest_singular_value", whole ? total->largest : NAN) &&
           (whole || put_number(json, "partial_norm", total->norm));
}

static bool put_blocks(cJSON *json, const Inspection *inspection, const Census *census)
{
    const Blocks *blocks = &inspection->model.lora->blocks;
    cJSON *list = cJSON_CreateArray();
    bool ok = put(json, "blocks", list);
    for (int i = 0; ok && i < blocks->count; i++) {
        cJSON *block = census->in_block[i] ? cJSON_CreateObject() : NULL;
        ok = !census->in_block[i] ||
             (json_push(list, block) && put_text(block, "name", blocks->items[i].name) &&
              put_number(block, "module_count", (double)census->in_block[i]) &&
              (!inspection->strength.count || put_total(block, &inspection->strength.blocks[i])));
    }
    return ok;
}

static bool put_span(cJSON *json, const char *key, Span span)
{
    return put(json, key, isnan(span.low) ? cJSON_CreateNull() : numbers((double[]){span.low, span.high}, 2));
}

static bool put_lora(cJSON *json, const Inspection *inspection)
{
    const Lora *lora = inspection->model.lora;
    const Strength *strength = &inspection->strength;
    Census census;
    census_take(&census, lora);
    cJSON *types = NULL, *modules = NULL, *others = NULL;
    bool ok = put_text(json, "naming", lora->naming) && put(json, "types", types = cJSON_CreateObject()) &&
              put_span(json, "rank_range", census.rank) && put_span(json, "alpha_range", census.alpha) &&
              (!strength->count || put_total(json, &strength->all)) &&
              put_blocks(json, inspection, &census) && put(json, "modules", modules = cJSON_CreateArray()) &&
              put(json, "other_tensors", others = cJSON_CreateArray());
    for (int i = 0; ok && i < census.type_count; i++)
        ok = put_number(types, census.types[i].id, (double)census.types[i].count);
    for (size_t i = 0; ok && i < lora->count; i++)
        ok = json_push(
            modules, module_to_json(lora, &lora->modules[i], strength->count ? &strength->modules[i] : NULL));
    for (size_t i = 0; ok && i < lora->file->count; i++)
        if (!lora->members[i].module || lora->members[i].role == ROLE_OTHER)
            ok = json_push(others, cJSON_CreateStringReference(lora->file->tensors[i].name));
    return ok;
}

static cJSON *tensor_to_json(const Model *model, const Entry *entry, const Blocks *blocks, int block)
{
    const Tensor *tensor = entry->tensor;
    double shape[MAX_RANK];
    for (unsigned axis = 0; axis < tensor->rank; axis++)
        shape[axis] = (double)tensor->shape[axis];
    cJSON *json = cJSON_CreateObject(), *aliases = NULL;
    bool ok = put_text(json, "name", tensor->name) && put_text(json, "dtype", dtype_name(tensor->dtype)) &&
              put(json, "shape", numbers(shape, tensor->rank)) && put_block(json, blocks, block) &&
              (model->lora || put(json, "diffusers_names", aliases = cJSON_CreateArray()));
    Alias alias;
    for (int piece = 0; ok && aliases && alias_in_diffusers(blocks->family, entry->key, piece, &alias);
         piece++)
        ok = json_push(aliases, cJSON_CreateString(alias.name));
    return json_finish(json, ok);
}

static bool put_spread(cJSON *json, const Spreads *spreads, size_t index)
{
    Spread s;
    bool known = spreads_get(spreads, index, &s);
    const char *const keys[] = {"mean", "std", "min", "max", "norm", "zeros", "nan", "inf"};
    const double *values = known ? (double[]){s.mean, s.std,           s.least,       s.most,
                                              s.norm, (double)s.zeros, (double)s.nan, (double)s.inf}
                                 : NULL;
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(keys); i++)
        ok = put_number(json, keys[i], values ? values[i] : NAN);
    return ok;
}

static bool put_tensors(cJSON *json, const Inspection *inspection)
{
    const Model *model = &inspection->model;
    int *assigned = calloc(model->count + 1, sizeof *assigned);
    Blocks blocks;
    Error ignored;
    cJSON *list = NULL;
    bool ok = assigned && model_blocks(model, family_first(model->families), &blocks, assigned, &ignored) &&
              put(json, "tensors", list = cJSON_CreateArray());
    for (size_t i = 0; ok && i < model->count; i++) {
        cJSON *tensor = tensor_to_json(model, &model->entries[i], &blocks, assigned[i]);
        ok = json_push(list, tensor) &&
             (!inspection->spreads.readings || put_spread(tensor, &inspection->spreads, i));
    }
    free(assigned);
    return ok;
}

static bool put_card(cJSON *json, const Inspection *inspection)
{
    const cJSON *metadata = inspection->model.file.metadata;
    cJSON *triggers = NULL, *training = NULL, *modelspec = NULL;
    bool ok = put(json, "trigger_words", triggers = cJSON_CreateArray()) &&
              put(json, "training", training = cJSON_CreateObject()) &&
              put(json, "modelspec", modelspec = cJSON_CreateObject());
    for (size_t i = 0; ok && i < inspection->triggers.count; i++) {
        const Trigger *trigger = &inspection->triggers.items[i];
        cJSON *item = cJSON_CreateObject();
        ok = json_push(triggers, item) && put_text(item, "word", trigger->word) &&
             put_number(item, "count", trigger->count > 0 ? trigger->count : NAN);
    }
    for (const TrainingSetting *setting = training_settings; ok && setting->key; setting++) {
        const char *value = card_training_value(metadata, setting);
        ok = !value || put_text(training, setting->key, value);
    }
    for (const cJSON *item = metadata->child; ok && item; item = item->next) {
        const char *field = after_prefix(item->string, MODELSPEC_PREFIX);
        ok = !field || put_text(modelspec, field, item->valuestring);
    }
    return ok;
}

static cJSON *hashes_to_json(const FileHashes *hashes)
{
    Hash v2 = hashes->whole, v3 = hashes->data;
    v2.text[AUTO_V2_DIGITS] = v3.text[AUTO_V3_DIGITS] = '\0';
    cJSON *json = cJSON_CreateObject(), *stale = NULL;
    bool ok =
        put_text(json, "autov1", hashes->sample.text) && put(json, "autov2", cJSON_CreateString(v2.text)) &&
        put(json, "autov3", cJSON_CreateString(v3.text)) && put_text(json, "sha256", hashes->whole.text) &&
        put_text(json, "data_sha256", hashes->data.text) && put_text(json, "legacy", hashes->legacy.text) &&
        put(json, "stale", stale = cJSON_CreateArray());
    for (const char *const *key = hashes->stale; ok && *key; key++)
        ok = json_push(stale, cJSON_CreateStringReference(*key));
    return json_finish(json, ok);
}

static cJSON *optimizer_to_json(const TensorFile *file)
{
    cJSON *json = cJSON_CreateObject(), *groups = NULL;
    bool ok = put_text(json, "kind", optimizer_kind(file)) &&
              put(json, "has_hessian", cJSON_CreateBool(optimizer_has_hessian(file))) &&
              put(json, "groups", groups = cJSON_CreateArray());
    for (size_t i = 0; ok && i < file->optimizer->count; i++) {
        const ParameterGroup *group = &file->optimizer->groups[i];
        cJSON *item = cJSON_CreateObject();
        ok = json_push(groups, item) && put_number(item, "parameters", (double)group->count) &&
             put_number(item, "ess", group->ess) && put_number(item, "weight_decay", group->weight_decay);
    }
    return json_finish(json, ok);
}

cJSON *inspection_to_json(const Inspection *inspection, bool tensors)
{
    const Model *model = &inspection->model;
    double parameters = 0;
    for (size_t i = 0; i < model->file.count; i++)
        parameters += (double)model->file.tensors[i].elements;
    cJSON *json = cJSON_CreateObject();
    return json_finish(
        json,
        put_text(json, "path", model->file.path) && put_text(json, "kind", model_kind_id(model->kind)) &&
            put_text(json, "family", family_id(family_first(model->families))) &&
            put_number(json, "size", (double)tensor_file_total_size(&model->file)) &&
            put_number(json, "tensor_count", (double)model->file.count) &&
            put_number(json, "parameter_count", parameters) && put_card(json, inspection) &&
            (!inspection->hashed || put(json, "hashes", hashes_to_json(&inspection->hashes))) &&
            (!model->lora || put_lora(json, inspection)) && (!tensors || put_tensors(json, inspection)) &&
            (!model->file.optimizer || put(json, "optimizer", optimizer_to_json(&model->file))) &&
            (!model->lora || !inspection->uncertainty.all.values ||
             put(json, "uncertainty", uncertainty_to_json(&inspection->uncertainty, &model->lora->blocks))) &&
            put(json, "metadata", cJSON_CreateObjectReference(model->file.metadata->child)) &&
            put(json, "warnings", json_from_lines(&inspection->warnings)));
}
