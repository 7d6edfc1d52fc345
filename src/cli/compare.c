/* sdbench compare: how models differ, and where a merge of them would land. */
#include "analysis/merge_estimate.h"
#include "cli/commands.h"
#include "cli/internal.h"
#include "cli/print.h"
#include "ops/merge/merge_settings.h"
#include "recipe/chain.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
    ModelComparison comparison; /* whose plan has the merge too */
    const Method *method;
    const Model *result;
    const Blocks *listed; /* those that the weights are written for */
    const double *alpha, *beta;
    MergeEstimate blocks[MAX_BLOCKS];
    Device device;
} CompareRequest;

static bool measure(void *data, const Device *device, unsigned threads, Progress *progress, Error *error)
{
    CompareRequest *request = data;
    ModelComparison *comparison = &request->comparison;
    Sampler sampler = {0};
    EstimatedMerge merge = {
        .inputs = comparison->inputs, .comparisons = comparison, .comparison_count = 1, .sampler = &sampler};
    for (int k = 0; k <= merge.inputs; k++)
        merge.models[k] = k < merge.inputs ? comparison->models[k] : request->result;
    bool ok = comparison_measure(comparison, device, threads, progress, error) &&
              merge_estimate_blocks(&merge, request->listed->family, request->listed->scheme, NULL,
                                    request->blocks, progress, error);
    sampler_free(&sampler);
    return ok;
}

static void put_figures(cJSON *json, const MergeEstimate *estimate, int inputs)
{
    const Distances *sums = &estimate->inputs;
    const struct {
        const char *key;
        double value;
        int inputs;
    } fields[] = {{"values", (double)estimate->values, 2},
                  {"cosine", distances_cosine(sums, 0, 1), 2},
                  {"norm_a", distances_norm(sums, 0), 2},
                  {"norm_b", distances_norm(sums, 1), 2},
                  {"distance", distances_between(sums, 0, 1), 2},
                  {"distance_ac", distances_between(sums, 0, 2), 3},
                  {"distance_bc", distances_between(sums, 1, 2), 3},
                  {"to_a", merge_estimate_distance(estimate, 0), 2},
                  {"to_b", merge_estimate_distance(estimate, 1), 2},
                  {"to_c", merge_estimate_distance(estimate, 2), 3}};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (fields[i].inputs <= inputs)
            json_add_number(json, fields[i].key, fields[i].value);
}

static cJSON *to_json(const CompareRequest *request, const MergeEstimate *total)
{
    const ModelComparison *comparison = &request->comparison;
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "family", family_id(request->listed->family));
    cJSON_AddStringToObject(json, "method", request->method->choice.name);
    cJSON *blocks = cJSON_AddArrayToObject(json, "blocks");
    for (int i = 0; i < request->listed->count; i++) {
        cJSON *block = cJSON_CreateObject();
        cJSON_AddItemToArray(blocks, block);
        cJSON_AddStringToObject(block, "name", request->listed->items[i].name);
        put_figures(block, &request->blocks[i], comparison->inputs);
    }
    put_figures(cJSON_AddObjectToObject(json, "total"), total, comparison->inputs);
    cJSON_AddBoolToObject(json, "estimated", total->estimated);
    cJSON_AddBoolToObject(json, "cached", comparison->cached);
    cJSON_AddStringToObject(json, "device", request->device.id);
    cJSON_AddItemToObject(json, "warnings", json_from_lines(&comparison->plan.warnings));
    return json;
}

static void print_row(const CompareRequest *request, int block, const MergeEstimate *estimate)
{
    bool three = request->comparison.inputs == MAX_TERMS;
    const Distances *sums = &estimate->inputs;
    char row[256] = "";
    append(row, sizeof row, "%-6s %6s %9.6f %7s",
           block == NO_BLOCK ? "all" : request->listed->items[block].name,
           format_count(estimate->values).text, distances_cosine(sums, 0, 1),
           merge_estimate_percent(estimate, distances_between(sums, 0, 1)).text);
    for (int k = 0; three && k < 2; k++)
        append(row, sizeof row, " %7s", merge_estimate_percent(estimate, distances_between(sums, k, 2)).text);
    for (int curve = 0; curve <= request->method->uses_beta; curve++)
        append(row, sizeof row, block == NO_BLOCK ? "       " : " %6.3g",
               block == NO_BLOCK ? 0 : (curve ? request->beta : request->alpha)[block]);
    for (int k = 0; k < request->comparison.inputs; k++)
        append(row, sizeof row, " %7s",
               merge_estimate_percent(estimate, merge_estimate_distance(estimate, k)).text);
    print_line(stdout, "%s%s", row, estimate->estimated ? " ~" : "");
}

static void print_table(const CompareRequest *request, const Settings *settings, const MergeEstimate *total)
{
    const ModelComparison *comparison = &request->comparison;
    bool three = comparison->inputs == MAX_TERMS;
    for (int k = 0; k < comparison->inputs; k++)
        print_line(stdout, "%-8c %s", 'A' + k, settings->operands.items[k]);
    print_line(stdout, "%-8s %s: %s", "method", request->method->choice.name, request->method->choice.help);
    puts("");
    printf("block  values    cosine     B-A%s  alpha%s    to A    to B%s\n", three ? "     C-A     C-B" : "",
           request->method->uses_beta ? "   beta" : "", three ? "    to C" : "");
    for (int i = 0; i < request->listed->count; i++)
        if (request->blocks[i].values)
            print_row(request, i, &request->blocks[i]);
    print_row(request, NO_BLOCK, total);
    printf("\nDistances are shares of A's norm; \"to A\" is the result's.%s\n",
           total->estimated ? " With ~, that is estimated from a sample." : "");
}

/* A third model may be there only to be compared. */
static Step *add_merge(CompareRequest *request, const Settings *settings, Error *error)
{
    Recipe recipe = recipe_for(&merge_operation);
    for (int k = 0; k < request->method->inputs; k++)
        settings_add_operand(&recipe.settings, settings->operands.items[k]);
    bool ok = true;
    for (const Setting *setting = settings->items; ok && setting < settings->items + settings->count;
         setting++)
        ok = !(setting->option->flags & OPTION_STORED) ||
             settings_set(&recipe.settings, setting->option->name, setting->text, error);
    Plan *plan = &request->comparison.plan;
    Step *step = ok && recipe_expand(&recipe, (Allowed){ALLOW_ALL, &plan->warnings}, error)
                     ? recipe_build(&recipe, plan, false, error)
                     : NULL;
    recipe_free(&recipe);
    return step;
}

/* No merge is written, so of its warnings only those about the weights are of interest. */
static bool build_merge(CompareRequest *request, const Settings *settings, Error *error)
{
    Lines *warnings = &request->comparison.plan.warnings, earlier = *warnings;
    *warnings = (Lines){0};
    Step *step = add_merge(request, settings, error);
    lines_free(warnings);
    *warnings = earlier;
    if (!step || !(request->result = plan_result(step, error)))
        return false;
    request->listed = &step->blocks;
    lines_free(&step->warnings);
    request->beta = request->alpha = step_resolve_weights(step, "alpha", USE_MERGE, error);
    if (request->alpha && request->method->uses_beta)
        request->beta = step_resolve_weights(step, "beta", USE_MERGE, error);
    lines_extend(warnings, &step->warnings);
    return request->beta != NULL;
}

static bool compare(CompareRequest *request, const Settings *settings, Error *error)
{
    ModelComparison *comparison = &request->comparison;
    if (!build_merge(request, settings, error) ||
        !watch_pass(measure, request, settings, &request->device, error))
        return false;
    MergeEstimate total = merge_estimate_total(request->blocks, request->listed->count);
    if (total.inputs.skipped)
        lines_add(
            &comparison->plan.warnings,
            "%" PRIu64
            " places where some model has NaN or Inf are left out; inspect --tensors --stats finds them",
            total.inputs.skipped);
    print_warnings(&comparison->plan.warnings);
    if (settings_given(settings, "json"))
        print_json(to_json(request, &total));
    else
        print_table(request, settings, &total);
    return true;
}

static bool run(const Settings *settings, Error *error)
{
    CompareRequest request = {.method = (const Method *)settings_choice(settings, "method")};
    size_t count = settings->operands.count;
    if (count < (size_t)request.method->inputs || count > MAX_TERMS)
        return fail_usage(error, "compare with %s takes %s, not %zu model%s", request.method->choice.name,
                          request.method->inputs == 2 ? "A B [C]" : "A B C", count, PLURAL(count));
    bool ok = comparison_open(&request.comparison, settings->operands.items, (int)count, error) &&
              compare(&request, settings, error);
    comparison_close(&request.comparison);
    return ok;
}

const Command compare_command = {
    .name = "compare",
    .operands = "A B [C]",
    .summary = "say how models differ, and how far a merge would be from each",
    .tables = (const Option *const[]){merge_options, device_options, json_options, NULL},
    .run = run,
    .reads_models = true,
};
