/* sdbench fit: the block weights that made a merged model. */
#include "ops/survey/fit.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "cli/watch.h"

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

static bool measure(void *survey, const Device *device, unsigned threads, Progress *progress, Error *error)
{
    return survey_measure(survey, device, threads, progress, error);
}

static cJSON *to_json(const Survey *survey, const Fit *fit)
{
    const Blocks *blocks = &survey->blocks;
    cJSON *json = cJSON_CreateObject();
    return json_finish(
        json,
        json_put(json, "method", cJSON_CreateString(fit->method->choice.name)) &&
            json_put(json, "alpha", recipe_weights_to_json(blocks, fit->alpha)) &&
            (!fit->method->uses_beta || json_put(json, "beta", recipe_weights_to_json(blocks, fit->beta))) &&
            json_put(json, "vae", cJSON_CreateString(fit->vae)) &&
            json_put(json, "residual", json_exact_number(fit->residual)) &&
            json_put(json, "residuals", recipe_weights_to_json(blocks, fit->residuals)) &&
            json_put(json, "verdict", cJSON_CreateString(fit_verdict(fit, survey))) &&
            json_put(json, "warnings", json_from_lines(&survey->warnings)));
}

static Label weight_label(double weight)
{
    return isnan(weight) ? (Label){"-"} : format_exact(fit_round(weight));
}

/* Ready to paste. */
static void print_list(const char *option, const double *weights, int count)
{
    printf("%-8s ", option);
    for (int i = 0; i < count; i++)
        printf("%s%s", format_exact(fit_round(weights[i])).text, i + 1 < count ? "," : "\n");
}

static void print_table(const Survey *survey, const Fit *fit)
{
    bool beta = fit->method->uses_beta;
    printf("block     alpha%s  residual\n", beta ? "     beta" : "");
    for (int i = 0; i < survey->blocks.count; i++)
        printf("%-6s %8s%*s %8.2f%%\n", survey->blocks.items[i].name, weight_label(fit->alpha[i]).text,
               beta ? 9 : 0, beta ? weight_label(fit->beta[i]).text : "", 100 * fit->residuals[i]);
    printf("\n%-8s %s\n", "method", fit->method->choice.name);
    print_list("alpha", fit->alpha, survey->blocks.count);
    if (beta)
        print_list("beta", fit->beta, survey->blocks.count);
    if (strcmp(fit->vae, "blend") != 0)
        printf("%-8s %s\n", "vae", fit->vae);
    printf("%-8s %.2f%% of its distance from A: %s\n", "residual", 100 * fit->residual,
           fit_verdict(fit, survey));
}

static bool run(const Settings *settings, Error *error)
{
    const Lines *operands = &settings->operands;
    if (operands->count < 3 || operands->count > MAX_COMPARED)
        return fail_usage(error, "fit takes the merged model and its parents: MERGED A B [C]");
    char *paths[MAX_COMPARED];
    for (size_t i = 0; i < operands->count; i++)
        paths[i] = operands->items[(i + 1) % operands->count];
    const Method *method =
        settings_given(settings, "method") ? (const Method *)settings_choice(settings, "method") : NULL;
    Survey survey;
    Device device;
    Fit fit;
    bool ok = survey_open(&survey, paths, (int)operands->count, error) &&
              watch_pass(measure, &survey, settings, &device, error) &&
              fit_solve(&survey, method, &fit, error);
    if (ok)
        print_warnings(&survey.warnings);
    if (ok && settings_given(settings, "json"))
        ok = print_json(to_json(&survey, &fit), error);
    else if (ok)
        print_table(&survey, &fit);
    survey_close(&survey);
    return ok;
}

const Command fit_command = {
    .name = "fit",
    .operands = "MERGED A B [C]",
    .summary = "recover the block weights that made a merged model",
    .tables = (const Option *const[]){options, device_options, json_options, NULL},
    .run = run,
};
