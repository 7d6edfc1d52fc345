/* Each case's result: sent by a group's process, then logged, printed and counted by the first one. */
#include "cli/gpu_check/internal.h"

#include "cli/print.h"

#include <string.h>

static const char *const outcome_words[CASE_OUTCOMES] = {"passed", "failed", "skipped"};

enum {
    FAILURES_IN_FULL = 3, /* in each group; the log has all of the others */
    BRIEF_LINES = 2
};

static size_t results_sent;

cJSON *result_new(const char *name, CaseOutcome outcome, Lines *details, cJSON *figures)
{
    cJSON *result = cJSON_CreateObject();
    cJSON_AddStringToObject(result, "case", name);
    cJSON_AddStringToObject(result, "outcome", outcome_words[outcome]);
    if (details->count)
        cJSON_AddItemToObject(result, "details", json_from_lines(details));
    if (figures)
        cJSON_AddItemToObject(result, "figures", figures);
    lines_free(details);
    return result;
}

/* Each line starts afresh, in case a driver has printed half of one. */
void result_send(cJSON *result)
{
    putchar('\n');
    print_json(result);
    fflush(stdout);
    results_sent++;
}

void result_send_count(void)
{
    printf("\n" COUNT_PREFIX "%zu\n", results_sent);
}

void result_send_problems(const char *name, Lines *problems)
{
    result_send(result_new(name, problems->count ? CASE_FAILED : CASE_PASSED, problems, NULL));
}

void result_send_reason(const char *name, CaseOutcome outcome, const char *reason)
{
    Lines details = {0};
    lines_add(&details, "%s", reason);
    result_send(result_new(name, outcome, &details, NULL));
}

static const char *text_of(const cJSON *json, const char *key)
{
    const char *text = cJSON_GetStringValue(json_get(json, key));
    return text ? text : "";
}

/* Of a case that passed, only what it found is worth printing. */
static void print_result(const Group *group, const cJSON *result, CaseOutcome outcome, size_t most_lines)
{
    const cJSON *details = json_get(result, "details");
    if (outcome == CASE_SKIPPED && cJSON_GetArraySize(details) == 1) {
        print_line(stdout, "skipped  %s: %s", group->name, cJSON_GetStringValue(details->child));
        return;
    }
    if (outcome != CASE_PASSED)
        print_line(stdout, "%-8s %s: %s", outcome == CASE_FAILED ? "FAILED" : "skipped", group->name,
                   text_of(result, "case"));
    for (const cJSON *line = details ? details->child : NULL; line && most_lines--; line = line->next)
        print_line(stdout, "%s%s", outcome == CASE_PASSED ? "" : "           ", cJSON_GetStringValue(line));
}

bool results_add(Results *results, const Group *group, cJSON *result)
{
    CaseOutcome outcome = 0;
    while (outcome < CASE_OUTCOMES && strcmp(text_of(result, "outcome"), outcome_words[outcome]) != 0)
        outcome++;
    if (outcome == CASE_OUTCOMES) {
        cJSON_Delete(result);
        return false;
    }
    results->counts[outcome]++;
    results->group_counts[outcome]++;
    cJSON_AddStringToObject(result, "group", group->name);
    char *line = json_print(result, false);
    fprintf(results->log, "%s\n", line);
    fflush(results->log);
    cJSON_free(line);
    if (!results->as_json)
        print_result(group, result, outcome,
                     results->group_counts[CASE_FAILED] > FAILURES_IN_FULL ? BRIEF_LINES : SIZE_MAX);
    fflush(stdout);
    cJSON_AddItemToArray(results->all, result);
    return true;
}

void results_end_group(Results *results, const Group *group, double seconds)
{
    const size_t *counts = results->group_counts, ran = counts[CASE_PASSED] + counts[CASE_FAILED];
    if (!results->as_json && ran && !starts_with(group->name, "facts"))
        print_line(stdout, "%-8s %-39s %3zu of %3zu passed  %7s", counts[CASE_FAILED] ? "FAILED" : "ok",
                   group->name, counts[CASE_PASSED], ran + counts[CASE_SKIPPED],
                   format_duration(seconds).text);
    fflush(stdout);
    if (counts[CASE_FAILED])
        lines_add(&results->failed_groups, "%s", group->name);
    memset(results->group_counts, 0, sizeof results->group_counts);
}

static double number_of(const cJSON *json, const char *key)
{
    return cJSON_GetNumberValue(json_get(json, key));
}

static void print_timings(const char *name, const cJSON *figures)
{
    double gpu = number_of(figures, "gpu_seconds"), cpu = number_of(figures, "cpu_seconds");
    bool takes_gpu = strcmp(text_of(json_get(figures, "estimate"), "choice"), "gpu") == 0;
    double behind = (takes_gpu ? gpu : cpu) / MIN(gpu, cpu) - 1;
    char choice[48] = "";
    append(choice, sizeof choice, behind > 0 ? "%s, %.0f%% slower" : "%s", takes_gpu ? "GPU" : "CPU",
           100 * behind);
    print_line(stdout, "| %s | %.2f s | %.2f s | %.2f s | %s | %.0f | %.0f | %.2f | %.2f | %.2f | %.0f |",
               name, gpu, cpu, number_of(figures, "cat_seconds"), choice, number_of(figures, "launches"),
               number_of(figures, "waits"), number_of(figures, "uploaded") / 1e9,
               number_of(figures, "downloaded") / 1e9, number_of(figures, "pinned") / 1e9,
               number_of(figures, "cpu_tensors"));
}

static void print_table(const cJSON *all)
{
    const cJSON *result;
    bool started = false;
    cJSON_ArrayForEach(result, all)
    {
        const cJSON *figures = json_get(result, "figures");
        if (!json_get(figures, "gpu_seconds"))
            continue;
        if (!started)
            puts("\n| Job | GPU | CPU | `cat` | `auto` takes | Launches | Waits | Up, GB | Down, GB | "
                 "Pinned, GB "
                 "| Tensors left to the CPU |\n|---|--:|--:|--:|---|--:|--:|--:|--:|--:|--:|");
        started = true;
        print_timings(text_of(result, "case"), figures);
    }
}

void results_conclude(Results *results, const char *log_path)
{
    const cJSON *card = json_get(cJSON_GetArrayItem(results->all, 0), "figures");
    const size_t *counts = results->counts;
    if (!results->as_json) {
        print_table(results->all);
        putchar('\n');
        if (*text_of(card, "stand_in"))
            print_line(stdout, "No GPU was used, so no time here means anything.");
        for (size_t i = 0; i < results->failed_groups.count; i++)
            print_line(stdout, "Failures in %s", results->failed_groups.items[i]);
        if (results->cut_short)
            print_line(stdout, "NOT A PASS: the budget ran out first. --budget gives it longer.");
        print_line(stdout, "Every result is in %s", log_path);
        print_line(stdout, "%zu passed, %zu failed, %zu skipped", counts[CASE_PASSED], counts[CASE_FAILED],
                   counts[CASE_SKIPPED]);
        return;
    }
    cJSON *json = cJSON_CreateObject();
    cJSON_AddItemToObject(json, "card", card ? cJSON_Duplicate(card, true) : cJSON_CreateNull());
    cJSON_AddBoolToObject(json, "complete", !results->cut_short);
    cJSON_AddStringToObject(json, "log", log_path);
    for (CaseOutcome outcome = 0; outcome < CASE_OUTCOMES; outcome++)
        json_add_number(json, outcome_words[outcome], (double)counts[outcome]);
    cJSON_AddItemToObject(json, "results", cJSON_Duplicate(results->all, true));
    print_json(json);
}
