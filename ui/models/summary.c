#include "ui/models/summary.h"

#include "base/path.h"
#include "format/model_files.h"
#include "ops/inspect/census.h"
#include "ops/inspect/describe.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    TRIGGERS_KEPT = 12,
    TRIGGERS_NOTED = 3,
    METADATA_ENTRIES = 30,
    METADATA_VALUE_BYTES = 160
};

static void note_lora(Summary *summary, const Inspection *inspection)
{
    Census census;
    census_take(&census, inspection->model.lora);
    append(summary->label, sizeof summary->label, " %s", census_type_label(&census).text);
    if (!isnan(census.rank.low))
        append(summary->notes, sizeof summary->notes, "r%-3s ", span_label(census.rank).text);
    triggers_describe(&inspection->triggers, TRIGGERS_NOTED, false, summary->notes, sizeof summary->notes);
}

void summary_read(Summary *summary, const char *path)
{
    *summary = (Summary){.kind = KIND_OTHER};
    if (is_job_file_name(path)) {
        append(summary->label, sizeof summary->label, "text");
        append(summary->notes, sizeof summary->notes, "Enter opens it as a recipe");
        summary->dtype = DTYPE_U8;
        return;
    }
    Inspection inspection;
    Error error;
    if (!inspection_open(&inspection, path, TRIGGERS_KEPT, &error)) {
        summary->problem = strdup(without_path(error.message, path));
        return;
    }
    const Model *model = &inspection.model;
    Family family = family_first(model->families);
    summary->kind = model->kind;
    summary->dtype = model_main_dtype(model);
    append(summary->label, sizeof summary->label, "%s",
           model->lora && family == FAMILY_UNKNOWN ? "?" : family_label(family));
    if (model->lora)
        note_lora(summary, &inspection);
    else
        describe_notes(model, summary->notes, sizeof summary->notes);
    for (size_t i = 0; i < inspection.warnings.count; i++)
        lines_add(&summary->details, "%-8s %s", "warning", without_path(inspection.warnings.items[i], path));
    summary->warning_count = summary->details.count;
    describe_summary(&inspection, TRIGGERS_KEPT, &summary->details);
    describe_card(model->file.metadata, &summary->details);
    if (!model->lora)
        describe_metadata(model->file.metadata, METADATA_ENTRIES, METADATA_VALUE_BYTES, &summary->details);
    inspection_close(&inspection);
}

void summary_free(Summary *summary)
{
    free(summary->problem);
    lines_free(&summary->details);
    *summary = (Summary){0};
}
