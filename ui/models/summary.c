#include "ui/models/summary.h"

#include "base/text.h"
#include "format/metadata.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_METADATA_LINES = 40
};

static void note_if(Summary *summary, bool condition, const char *note)
{
    if (condition)
        append(summary->notes, sizeof summary->notes, "%s%s", *summary->notes ? ", " : "", note);
}

static void take_notes(Summary *summary, const Model *model)
{
    const Entry *first = model_find(model, DENOISER_PREFIX "input_blocks.0.0.weight");
    uint64_t channels = first && first->tensor->rank == 4 ? first->tensor->shape[1] : 0;
    bool checkpoint = model->kind == KIND_CHECKPOINT;
    note_if(summary, json_get(model->file.metadata, METADATA_SYNTHETIC), "synthetic");
    note_if(summary, channels == INPAINTING_CHANNELS, "inpainting");
    note_if(summary, channels == PIX2PIX_CHANNELS, "pix2pix");
    note_if(summary, model_find(model, "v_pred"), "v-prediction");
    note_if(summary, model_count_part(model, PART_EMA), "EMA");
    note_if(summary, checkpoint && !model_count_part(model, PART_VAE), "no VAE");
    note_if(summary, checkpoint && !model_count_part(model, PART_TEXT_ENCODER), "no text encoder");
}

static void describe_tensors(Lines *lines, const Model *model)
{
    uint64_t by_part[PART_COUNT] = {0}, total = 0;
    size_t by_dtype[DTYPE_COUNT] = {0};
    for (const Entry *entry = model->entries; entry < model->entries + model->count; entry++) {
        by_part[entry->part] += entry->tensor->elements;
        by_dtype[entry->tensor->dtype]++;
        total += entry->tensor->elements;
    }
    char dtypes[256] = "", parts[256] = "";
    for (Dtype dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (by_dtype[dtype])
            append(dtypes, sizeof dtypes, "%s %zu %s", *dtypes ? "," : ":", by_dtype[dtype],
                   dtype_name(dtype));
    for (Part part = 0; part < PART_COUNT; part++)
        if (by_part[part] && by_part[PART_OTHER] < total)
            append(parts, sizeof parts, "%s %s %s", *parts ? "," : ":", part_label(part),
                   format_count(by_part[part]).text);
    lines_add(lines, "%-8s %zu%s", "tensors", model->count, dtypes);
    lines_add(lines, "%-8s %s%s", "values", format_count(total).text, parts);
}

static void describe_metadata(Lines *lines, const cJSON *metadata)
{
    int shown = 0;
    for (const cJSON *item = metadata->child; item && shown < MAX_METADATA_LINES; item = item->next)
        lines_add(lines, "%-8s %.80s: %.160s%s", shown++ ? "" : "metadata", item->string, item->valuestring,
                  strlen(item->valuestring) > 160 ? "…" : "");
}

static const char *without_path(const char *message, const char *path)
{
    const char *rest = after_prefix(message, path);
    return rest && starts_with(rest, ": ") ? rest + 2 : message;
}

void summary_read(Summary *summary, const char *path)
{
    *summary = (Summary){.kind = KIND_OTHER, .family = FAMILY_UNKNOWN};
    Model model;
    Error error;
    if (!model_open(&model, path, &error)) {
        summary->problem = strdup(without_path(error.message, path));
        return;
    }
    summary->kind = model.kind;
    summary->family = family_first(model.families);
    summary->dtype = model_main_dtype(&model);
    take_notes(summary, &model);
    for (size_t i = 0; i < model.file.warnings.count; i++)
        lines_add(&summary->details, "%-8s %s", "warning", without_path(model.file.warnings.items[i], path));
    summary->warning_count = summary->details.count;
    describe_tensors(&summary->details, &model);
    describe_metadata(&summary->details, model.file.metadata);
    model_close(&model);
}

void summary_free(Summary *summary)
{
    free(summary->problem);
    lines_free(&summary->details);
    *summary = (Summary){0};
}
