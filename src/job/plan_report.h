/* A plan in words and as JSON, for --dry-run and the workbench. */
#pragma once

#include "recipe/recipe.h"

/* Everything but the warnings. */
void plan_report_lines(const Recipe *recipe, const Plan *plan, Lines *lines);

/* Just the inputs, what happens to the tensors, and the outputs. */
void plan_report_brief(const Plan *plan, Lines *lines);

/* Appends "1130 merged, 1 kept as in A". */
void plan_report_counts(const Plan *plan, char *text, size_t size);

cJSON *plan_report_json(const Plan *plan);

/* After the write: adds how each output was rounded, to that JSON too. */
void plan_report_rounding(const Plan *plan, cJSON *json, Lines *lines, Lines *warnings);

/* quant_report.c: these add nothing for an output that is not quantised. `output` is its object in that JSON.
 */
void plan_report_types(const Sink *sink, Lines *lines);
void plan_report_types_json(const Sink *sink, cJSON *output);
void plan_report_quant_error(const Sink *sink, cJSON *output, Lines *lines); /* after the write */
