/* sdbench compare: how models differ, and where a merge of them would land. */
#include "cli/commands.h"
#include "cli/print.h"
#include "cli/watch.h"
#include "ops/survey/forecast.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
    Survey survey;
    Plan weights; /* only its blocks, weights and warnings */
    const double *alpha, *beta;
    const Method *method;
    Mix mix;
    Device device;
} Comparison;

static bool measure(void *data, const Device *device, unsigned threads, Progress *progress, Error *error)
{
    Comparison *comparison = data;
    return (!forecast_needs_sample(&comparison->mix) ||
            survey_sample(&comparison->survey, progress, error)) &&
           survey_measure(&comparison->survey, device, threads, progress, error);
}

static bool put_figures(cJSON *json, const Forecast *forecast, int inputs)
{
    const Distances *sums = &forecast->inputs;
    const struct {
        const char *key;
        double value;
        int inputs;
    } fields[] = {{"values", (double)forecast->values, 2},
                  {"cosine", distances_cosine(sums, 0, 1), 2},
                  {"norm_a", distances_norm(sums, 0), 2},
                  {"norm_b", distances_norm(sums, 1), 2},
                  {"distance", distances_between(sums, 0, 1), 2},
                  {"distance_ac", distances_between(sums, 0, 2), 3},
                  {"distance_bc", distances_between(sums, 1, 2), 3},
                  {"to_a", forecast_distance(forecast, 0), 2},
                  {"to_b", forecast_distance(forecast, 1), 2},
                  {"to_c", forecast_distance(forecast, 2), 3}};
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(fields); i++)
        ok = fields[i].inputs > inputs || json_put(json, fields[i].key, json_exact_number(fields[i].value));
    return ok;
}

static cJSON *to_json(const Comparison *comparison, const Forecast *total)
{
    const Survey *survey = &comparison->survey;
    cJSON *json = cJSON_CreateObject(), *blocks = NULL, *overall = NULL;
    bool ok = json_put(json, "family", cJSON_CreateString(family_id(survey->blocks.family))) &&
              json_put(json, "method", cJSON_CreateString(comparison->method->choice.name)) &&
              json_put(json, "blocks", blocks = cJSON_CreateArray()) &&
              json_put(json, "total", overall = cJSON_CreateObject()) &&
              put_figures(overall, total, survey->inputs) &&
              json_put(json, "estimated", cJSON_CreateBool(total->estimated)) &&
              json_put(json, "cached", cJSON_CreateBool(survey->cached)) &&
              json_put(json, "device", cJSON_CreateString(comparison->device.id)) &&
              json_put(json, "warnings", json_from_lines(&survey->warnings));
    for (int i = 0; ok && i < survey->blocks.count; i++) {
        Forecast forecast = forecast_block(survey, &comparison->mix, i);
        cJSON *block = cJSON_CreateObject();
        ok = json_push(blocks, block) &&
             json_put(block, "name", cJSON_CreateString(survey->blocks.items[i].name)) &&
             put_figures(block, &forecast, survey->inputs);
    }
    return json_finish(json, ok);
}

static void print_row(const Comparison *comparison, int block, const Forecast *forecast)
{
    bool three = comparison->survey.inputs == MAX_TERMS;
    const Distances *sums = &forecast->inputs;
    char row[256] = "";
    append(row, sizeof row, "%-6s %6s %9.6f %7s",
           block == NO_BLOCK ? "all" : comparison->survey.blocks.items[block].name,
           format_count(forecast->values).text, distances_cosine(sums, 0, 1),
           forecast_percent(forecast, distances_between(sums, 0, 1)).text);
    for (int k = 0; three && k < 2; k++)
        append(row, sizeof row, " %7s", forecast_percent(forecast, distances_between(sums, k, 2)).text);
    for (int curve = 0; curve <= comparison->method->uses_beta; curve++)
        append(row, sizeof row, block == NO_BLOCK ? "       " : " %6.3g",
               block == NO_BLOCK ? 0 : (curve ? comparison->beta : comparison->alpha)[block]);
    for (int k = 0; k < comparison->survey.inputs; k++)
        append(row, sizeof row, " %7s", forecast_percent(forecast, forecast_distance(forecast, k)).text);
    print_line(stdout, "%s%s", row, forecast->estimated ? " ~" : "");
}

static void print_table(const Comparison *comparison, const Forecast *total)
{
    const Survey *survey = &comparison->survey;
    bool three = survey->inputs == MAX_TERMS;
    for (int k = 0; k < survey->inputs; k++)
        print_line(stdout, "%-8c %s", 'A' + k, survey->models[k].file.path);
    print_line(stdout, "%-8s %s: %s", "method", comparison->method->choice.name,
               comparison->method->choice.help);
    puts("");
    printf("block  values    cosine     B-A%s  alpha%s    to A    to B%s\n", three ? "     C-A     C-B" : "",
           comparison->method->uses_beta ? "   beta" : "", three ? "    to C" : "");
    for (int i = 0; i < survey->blocks.count; i++) {
        Forecast forecast = forecast_block(survey, &comparison->mix, i);
        if (forecast.values)
            print_row(comparison, i, &forecast);
    }
    print_row(comparison, NO_BLOCK, total);
    printf("\nDistances are shares of A's norm; \"to A\" is the result's.%s\n",
           total->estimated ? " With ~, that is estimated from a sample." : "");
}

static bool compare(Comparison *comparison, const Settings *settings, Error *error)
{
    Survey *survey = &comparison->survey;
    Plan *plan = &comparison->weights;
    plan->blocks = survey->blocks;
    comparison->beta = comparison->alpha = plan_resolve_weights(plan, settings, "alpha", USE_MERGE, error);
    if (comparison->alpha && comparison->method->uses_beta)
        comparison->beta = plan_resolve_weights(plan, settings, "beta", USE_MERGE, error);
    if (!comparison->beta ||
        !mix_init(&comparison->mix, settings, &survey->blocks, comparison->alpha, comparison->beta, error) ||
        !watch_pass(measure, comparison, settings, &comparison->device, error))
        return false;
    Forecast total = forecast_block(survey, &comparison->mix, NO_BLOCK);
    lines_extend(&survey->warnings, &plan->warnings);
    if (total.inputs.skipped)
        lines_add(
            &survey->warnings,
            "%" PRIu64
            " places where some model has NaN or Inf are left out; inspect --tensors --stats finds them",
            total.inputs.skipped);
    print_warnings(&survey->warnings);
    if (settings_given(settings, "json"))
        return print_json(to_json(comparison, &total), error);
    print_table(comparison, &total);
    return true;
}

static bool run(const Settings *settings, Error *error)
{
    Comparison comparison = {.method = (const Method *)settings_choice(settings, "method")};
    size_t count = settings->operands.count;
    if (count < (size_t)comparison.method->inputs || count > MAX_TERMS)
        return fail_usage(error, "compare with %s takes %s, not %zu model%s", comparison.method->choice.name,
                          comparison.method->inputs == 2 ? "A B [C]" : "A B C", count, PLURAL(count));
    bool ok = survey_open(&comparison.survey, settings->operands.items, (int)count, error) &&
              compare(&comparison, settings, error);
    plan_free(&comparison.weights);
    survey_close(&comparison.survey);
    return ok;
}

const Command compare_command = {
    .name = "compare",
    .operands = "A B [C]",
    .summary = "say how models differ, and how far a merge would be from each",
    .tables = (const Option *const[]){merge_options, device_options, json_options, NULL},
    .run = run,
};
