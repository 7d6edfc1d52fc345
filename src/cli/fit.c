/* sdbench fit: the block weights that made a merged model. */
#include "analysis/fit.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/internal.h"
#include "cli/print.h"
#include "weights/weight_list.h"

#include <math.h>
#include <string.h>

static const Option options[] = {
    {.name = "method",
     .letter = 'm',
     .type = OPTION_CHOICE,
     .value_name = "METHOD",
     .help = "the method to assume, rather than the one that fits best",
     .choices = &merge_methods[0].choice,
     .choice_stride = sizeof(Method)},
    {0},
};

static bool measure(void *comparison, const Device *device, unsigned threads, Progress *progress,
                    Error *error)
{
    return comparison_measure(comparison, device, threads, progress, error);
}

static cJSON *to_json(const ModelComparison *comparison, const Fit *fit)
{
    const Blocks *blocks = &comparison->blocks;
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "method", fit->method->choice.name);
    cJSON_AddItemToObject(json, "alpha", recipe_weights_to_json(blocks, fit->alpha));
    if (fit->method->uses_beta)
        cJSON_AddItemToObject(json, "beta", recipe_weights_to_json(blocks, fit->beta));
    cJSON_AddStringToObject(json, "vae", fit->vae);
    json_add_number(json, "residual", fit->residual);
    cJSON_AddItemToObject(json, "residuals", recipe_weights_to_json(blocks, fit->residuals));
    cJSON_AddStringToObject(json, "verdict", fit_verdict(fit, comparison));
    cJSON_AddItemToObject(json, "warnings", json_from_lines(&comparison->plan.warnings));
    return json;
}

static Label weight_label(double weight)
{
    return isnan(weight) ? (Label){"-"} : format_exact(fit_round(weight));
}

/* Ready to paste, and so with names where a length would not tell the blocks. */
static void print_list(const char *option, const double *weights, const Blocks *blocks)
{
    bool named = !blocks_go_by_length(blocks);
    printf("%-8s ", option);
    for (int i = 0; i < blocks->count; i++)
        printf("%s%s%s%s", named ? blocks->items[i].name : "", named ? "=" : "",
               format_exact(fit_round(weights[i])).text, i + 1 < blocks->count ? "," : "\n");
}

static void print_table(const ModelComparison *comparison, const Fit *fit)
{
    bool beta = fit->method->uses_beta;
    printf("block     alpha%s  residual\n", beta ? "     beta" : "");
    for (int i = 0; i < comparison->blocks.count; i++)
        printf("%-6s %8s%*s %8.2f%%\n", comparison->blocks.items[i].name, weight_label(fit->alpha[i]).text,
               beta ? 9 : 0, beta ? weight_label(fit->beta[i]).text : "", 100 * fit->residuals[i]);
    printf("\n%-8s %s\n", "method", fit->method->choice.name);
    print_list("alpha", fit->alpha, &comparison->blocks);
    if (beta)
        print_list("beta", fit->beta, &comparison->blocks);
    if (strcmp(fit->vae, "blend") != 0)
        printf("%-8s %s\n", "vae", fit->vae);
    printf("%-8s %.2f%% of its distance from A: %s\n", "residual", 100 * fit->residual,
           fit_verdict(fit, comparison));
}

static bool run(const Settings *settings, Error *error)
{
    const Lines *operands = &settings->operands;
    if (operands->count < 3 || operands->count > MAX_COMPARED)
        return fail_usage(error, "fit takes the merged model and its parents: MERGED A B [C]");
    char *paths[MAX_COMPARED]; /* the merged model goes last */
    for (size_t i = 0; i < operands->count; i++)
        paths[i] = operands->items[(i + 1) % operands->count];
    const Method *method =
        settings_given(settings, "method") ? (const Method *)settings_choice(settings, "method") : NULL;
    ModelComparison comparison;
    Device device;
    Fit fit;
    bool ok = comparison_open(&comparison, paths, (int)operands->count, error) &&
              watch_pass(measure, &comparison, settings, &device, error) &&
              fit_solve(&comparison, method, &fit, error);
    if (ok)
        print_warnings(&comparison.plan.warnings);
    if (ok && settings_given(settings, "json"))
        print_json(to_json(&comparison, &fit));
    else if (ok)
        print_table(&comparison, &fit);
    comparison_close(&comparison);
    return ok;
}

const Command fit_command = {
    .name = "fit",
    .operands = "MERGED A B [C]",
    .summary = "recover the block weights that made a merged model",
    .tables = (const Option *const[]){options, device_options, json_options, NULL},
    .run = run,
    .reads_models = true,
};
