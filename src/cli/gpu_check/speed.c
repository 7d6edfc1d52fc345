/* Full-size jobs as whole commands, start-up included: compared first, and then timed on each device. */
#include "cli/gpu_check/internal.h"

#include "base/file.h"
#include "base/thread.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#define SLOW_SECONDS 10.0 /* a run that takes longer is not repeated */
#define REPORT "report.json"

enum {
    TIMED_RUNS = 3,
    REPORT_BYTES = 16 << 20,
    REPORT_VALUES = 1 << 20
};

/* The slowest on a CPU come last, where a spent budget costs least. */
static const CheckedJob timed_jobs[] = {
    {"merge", "merge a b", 0},
    {"multiply_difference", "merge a b c -m multiply_difference --beta 0.3", 0},
    {"sparsify", "sparsify a --sparsity 0.5", 0},
    {"ties_add_difference", "merge a b c -m ties_add_difference --beta 0.3", 0},
    {"top_k_tensor_sum", "merge a b -m top_k_tensor_sum --beta 0.3", 0},
    {"lora apply", "lora apply c lora", SUMS_TOLERANCE},
    {"lora resize", "lora resize lora --rank 32", FIT_TOLERANCE},
    {"lora extract", "lora extract tuned c --rank 64", SKETCH_TOLERANCE},
    {"distribution_crossover", "merge a b c -m distribution_crossover --beta 0.3", SUMS_TOLERANCE},
    {"re-basin", "merge a b --rebasin 1", 0},
};

bool timed_job_at(size_t index, CheckedJob *job)
{
    if (index < COUNT_OF(timed_jobs))
        *job = timed_jobs[index];
    return index < COUNT_OF(timed_jobs);
}

/* The line is made of this file's own words, with no text of the user's. Keeps the fastest time. */
static bool time_line(const char *line, const char *output, double *fastest)
{
    unlink(output);
    double started = clock_seconds();
    bool ok = system(line) == 0;
    *fastest = MIN(*fastest, clock_seconds() - started);
    return ok;
}

/* Returns the command's report. */
static cJSON *time_job(const CheckedJob *job, bool on_gpu, double *fastest, Lines *problems)
{
    const char *output = on_gpu ? GOT : WANTED;
    char line[256] = "";
    append(line, sizeof line, "exec /proc/%d/exe %s -o %s --device %s --no-sync --json > " REPORT,
           (int)getpid(), job->command, output, on_gpu ? "cuda" : "cpu");
    bool ok = time_line(line, output, fastest);
    Error error;
    char *text = file_read_all(REPORT, REPORT_BYTES, &(size_t){0}, &error);
    cJSON *report = text ? json_parse(text, REPORT_VALUES, &error) : NULL;
    free(text);
    const char *message = cJSON_GetStringValue(json_get(report, "error"));
    if (!ok || !report)
        lines_add(problems, "on the %s: %s", on_gpu ? "GPU" : "CPU", message ? message : "the command died");
    if (ok)
        return report;
    cJSON_Delete(report);
    return NULL;
}

/* The estimate is that of a process which has not started the GPU. */
static cJSON *figures_of(const cJSON *report, const cJSON *estimate, const double seconds[2],
                         double cat_seconds)
{
    const cJSON *gpu = json_get(report, "gpu");
    cJSON *figures = cJSON_CreateObject();
    cJSON_AddItemToObject(figures, "estimate", cJSON_Duplicate(estimate, true));
    json_add_number(figures, "cpu_seconds", seconds[0]);
    json_add_number(figures, "gpu_seconds", seconds[1]);
    json_add_number(figures, "cat_seconds", cat_seconds);
    json_add_number(figures, "cpu_tensors", cJSON_GetArraySize(json_get(gpu, "cpu_tensors")));
    for (const char *const *key = LIST("launches", "waits", "uploaded", "downloaded", "pinned"); *key; key++)
        cJSON_AddItemToObject(figures, *key, cJSON_Duplicate(json_get(gpu, *key), false));
    return figures;
}

void check_speed(Checker *checker, size_t index)
{
    const CheckedJob *job = &timed_jobs[index];
    Error error;
    if (!enter_models(!checker->quick, &error)) {
        result_send_reason(job->name, CASE_FAILED, error.message);
        return;
    }
    sync(); /* or the models would be written back during the timings */
    Lines problems = {0};
    double seconds[2] = {INFINITY, INFINITY}, cat_seconds = INFINITY;
    cJSON *cpu_report = time_job(job, false, &seconds[0], &problems),
          *gpu_report = time_job(job, true, &seconds[1], &problems);
    if (!problems.count)
        compare_outputs(GOT, WANTED, job->tolerance, &problems);
    for (int run = 0; run < TIMED_RUNS && !problems.count; run++) {
        for (int on_gpu = 0; on_gpu < 2; on_gpu++) {
            unlink(GOT);
            unlink(WANTED);
            if (seconds[on_gpu] < SLOW_SECONDS && !checker->quick)
                cJSON_Delete(time_job(job, on_gpu, &seconds[on_gpu], &problems));
        }
        if (!time_line("exec cat a > " GOT, GOT, &cat_seconds))
            lines_add(&problems, "cat failed");
    }
    cJSON *figures = problems.count
                         ? NULL
                         : figures_of(gpu_report, json_get(cpu_report, "estimate"), seconds, cat_seconds);
    result_send(result_new(job->name, problems.count ? CASE_FAILED : CASE_PASSED, &problems, figures));
    cJSON_Delete(cpu_report);
    cJSON_Delete(gpu_report);
}
