/* Every operation and every method on the small demo, on the GPU beside the CPU. */
#include "cli/gpu_check/internal.h"

#include "base/file.h"
#include "base/path.h"
#include "base/thread.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "job/job.h"
#include "ops/merge/methods.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_WORDS = 32,
    LANES = 8,
    LEFT_FREE = 48 << 20,
    SIGN_OF_HALF = 0x80
};

/* A card of which others use more is serving someone, who must not be crowded out. */
#define MOST_USED_BY_OTHERS (UINT64_C(2) << 30)

/* Re-basin may choose otherwise between orders that tie, but these seeded models have none.
 * The methods come before these. Results that may differ are written in F32, which shows smaller errors. */
static const CheckedJob other_jobs[] = {
    {"merge, clipped", "merge a b c -m add_difference --alpha 1.5 --clip --dtype bf16", 0},
    {"merge, re-basin", "merge a unrelated --rebasin 1", 0},
    {"merge, with a LoRA", "merge a b -m top_k_tensor_sum --lora lora --dtype f32", SUMS_TOLERANCE},
    {"merge, rounded stochastically", "merge a b --alpha 0.001 --dtype f8e4m3 --rounding stochastic", 0},
    {"mix, linear", "mix a b c tuned --weight 0.4,IN04=0.7 --weight 0.3", 0},
    {"mix, task_arithmetic", "mix a b tuned -m task_arithmetic --base c --weight 0.4,IN04=0.7", 0},
    {"mix, ties", "mix a b tuned -m ties --base c --weight 0.4,IN04=0.7", 0},
    {"mix, model_stock", "mix a b tuned -m model_stock --base c --dtype f32", SUMS_TOLERANCE},
    {"convert", "convert a --dtype f8e4m3", 0},
    {"convert, to INT8", "convert a --quant int8", 0},
    {"convert, to scaled FP8", "convert int8 --quant fp8", 0},
    {"merge, to GGUF", "merge q8_0 int8 --quant q8_0", 0},
    {"merge, kept as INT8", "merge int8 b --alpha 0.001 --quant keep", 0},
    {"sparsify", "sparsify a --sparsity 0.5", 0},
    {"sparsify, 2:4", "sparsify a --pattern 2:4", 0},
    {"lora rescale", "lora rescale lora --current 0.6 --blocks MIDD", 0},
    {"lora rescale, DoRA", "lora rescale dora --current 0.6 --base c --dtype f32", SUMS_TOLERANCE},
    {"lora apply", "lora apply c lora locon loha lokr dora --dtype f32", SUMS_TOLERANCE},
    {"lora merge", "lora merge lora locon lokr --strength 0.7 --dtype f32", SUMS_TOLERANCE},
    {"lora resize", "lora resize lora --rank 4 --dtype f32", FIT_TOLERANCE},
    {"lora extract", "lora extract tuned c --rank 8 --dtype f32", SKETCH_TOLERANCE},
    {"lora convert", "lora convert locon --naming diffusers --dtype f32", SUMS_TOLERANCE},
    {"lora normalize", "lora normalize lora --base c --dtype f32", FIT_TOLERANCE},
    {"lora prune", "lora prune lora --ratio 0.5 --rescale", 0},
    {"lora sample", "lora sample lora --hessian hessian --ess 1000000", 0},
};

bool checked_job_at(size_t index, CheckedJob *job)
{
    for (const Method *method = merge_methods; method->choice.name; method++) {
        if (index-- > 0)
            continue;
        bool sums =
            method->node_type && (method->node_type->access == ACCESS_TWO_PASS || method->node_type->needs);
        *job = (CheckedJob){.tolerance = sums ? SUMS_TOLERANCE : 0};
        append(job->name, sizeof job->name, "merge, %s", method->choice.name);
        append(job->command, sizeof job->command, "merge a b%s -m %s --alpha 0.4,IN04=0.7%s%s",
               method->inputs > 2 ? " c" : "", method->choice.name, method->uses_beta ? " --beta 0.3" : "",
               sums ? " --dtype f32" : "");
        return true;
    }
    if (index < COUNT_OF(other_jobs))
        *job = other_jobs[index];
    return index < COUNT_OF(other_jobs);
}

/* From two strings of words. What a faulty card writes is to be compared, not refused. */
static Job *new_job(const char *command, const char *options, Error *error)
{
    char line[256] = "", *words[MAX_WORDS] = {0}, *rest = line, **next = words;
    append(line, sizeof line, "%s %s --force --no-sync --allow non-finite", command, options);
    for (size_t i = 0; rest && i < MAX_WORDS - 1; i++)
        words[i] = strsep(&rest, " ");
    Recipe recipe = recipe_for(command_find(&next).operation);
    Job *job = arguments_parse(next, &recipe.settings, &(bool){false}, error) ? job_new(&recipe) : NULL;
    recipe_free(&recipe);
    if (job)
        job->skips_self_test = true;
    return job;
}

static bool run_on_cpu(const char *command, const char *options, Error *error)
{
    char all[96] = "";
    append(all, sizeof all, "%s --device cpu", options);
    Job *job = new_job(command, all, error);
    if (!job)
        return false;
    job_run(job, NULL);
    bool ok = job->state == JOB_DONE || fail(error, "on the CPU, %s: %s", command, job->error.message);
    job_free(job);
    return ok;
}

/* Any positive values under the LoRA's names will do, so these are its own magnitudes. */
static bool write_hessian(Error *error)
{
    size_t size;
    uint64_t header_size;
    char *bytes = file_read_all("lora", SIZE_MAX / 2, &size, error);
    if (!bytes)
        return false;
    memcpy(&header_size, bytes, sizeof header_size);
    for (size_t i = sizeof header_size + header_size + 1; i < size; i += 2)
        bytes[i] = (char)((bytes[i] & ~SIGN_OF_HALF) | 1);
    FILE *file = fopen("hessian", "we");
    bool written = file && fwrite(bytes, size, 1, file) == 1;
    free(bytes);
    return (file && fclose(file) == 0 && written) || fail_errno(error, "cannot write a scratch file");
}

static bool rename_demo(bool full_size, const char *variant, const char *name, Error *error)
{
    char path[96] = "";
    append(path, sizeof path, "demo-sd1%s-%s.safetensors", full_size ? "-full" : "", variant);
    return rename(path, name) == 0 || fail_errno(error, "cannot rename %s", path);
}

static bool write_quantised(Error *error)
{
    return run_on_cpu("convert a --quant int8", "-o " WANTED, error) &&
           (rename(WANTED, "int8") == 0 || fail_errno(error, "cannot rename " WANTED)) &&
           run_on_cpu("convert b --quant q8_0", "-o " WANTED GGUF_EXTENSION, error) &&
           (rename(WANTED GGUF_EXTENSION, "q8_0") == 0 ||
            fail_errno(error, "cannot rename " WANTED GGUF_EXTENSION));
}

/* `tuned` comes last, and so says that the rest is there. */
static bool write_models(bool full_size, Error *error)
{
    static const char *const names[][2] = {{"photo", "a"},
                                           {"painterly", "b"},
                                           {"base", "c"},
                                           {"watercolor-lora", "lora"},
                                           {"sketch-locon", "locon"},
                                           {"stained-glass-loha", "loha"},
                                           {"tapestry-lokr", "lokr"},
                                           {"woodcut-dora", "dora"}};
    bool ok = full_size || (run_on_cpu("demo .", "--seed 1 --only checkpoints", error) &&
                            rename_demo(false, "base", "unrelated", error));
    ok = ok && run_on_cpu("demo .", full_size ? "--full-size" : "--only all", error);
    for (size_t i = 0; ok && i < COUNT_OF(names); i++)
        ok = rename_demo(full_size, names[i][0], names[i][1], error);
    return ok && (full_size || (write_hessian(error) && write_quantised(error))) &&
           run_on_cpu("lora apply c lora", "-o " WANTED, error) &&
           (rename(WANTED, "tuned") == 0 || fail_errno(error, "cannot rename " WANTED));
}

bool enter_models(bool full_size, Error *error)
{
    const char *folder = full_size ? "full" : "small";
    return path_make_folders(folder, NULL, error) &&
           (chdir(folder) == 0 || fail_errno(error, "cannot enter %s", folder)) &&
           (path_exists("tuned") || write_models(full_size, error) ||
            fail_within(error, "making the models"));
}

static bool writes_gguf(const CheckedJob *checked)
{
    return strstr(checked->command, "--quant q");
}

static const char *path_got(const CheckedJob *checked)
{
    return writes_gguf(checked) ? GOT GGUF_EXTENSION : GOT;
}

/* False, with the failure sent, if the CPU's result is not there to compare with. */
static bool prepare(const CheckedJob *checked)
{
    Error error;
    if (enter_models(false, &error) &&
        run_on_cpu(checked->command, writes_gguf(checked) ? "-o " WANTED GGUF_EXTENSION : "-o " WANTED,
                   &error))
        return true;
    result_send_reason("the CPU's result", CASE_FAILED, error.message);
    return false;
}

static Job *new_gpu_job(const CheckedJob *checked, unsigned lanes, Lines *problems)
{
    char options[96] = "";
    append(options, sizeof options, "-o %s --device cuda --threads %u", path_got(checked), lanes);
    unlink(path_got(checked));
    Error error;
    Job *job = new_job(checked->command, options, &error);
    if (!job)
        lines_add(problems, "%s", error.message);
    return job;
}

/* Returns the number of lanes that it used. */
static unsigned compare_on_gpu(const CheckedJob *checked, unsigned lanes, Lines *problems)
{
    Job *job = new_gpu_job(checked, lanes, problems);
    if (!job)
        return 0;
    job_run(job, NULL);
    if (job->state != JOB_DONE)
        lines_add(problems, "%s", job->error.message);
    else if (job->placement.usage.launches == 0)
        lines_add(problems, "the GPU computed nothing");
    else
        compare_outputs(path_got(checked), writes_gguf(checked) ? WANTED GGUF_EXTENSION : WANTED,
                        checked->tolerance, problems);
    lanes = job->threads;
    job_free(job);
    return lanes;
}

/* Lanes that race would not go wrong every time, so each count runs twice. */
void check_job(Checker *checker, size_t index)
{
    CheckedJob checked;
    if (!checked_job_at(index, &checked) || !prepare(&checked))
        return;
    for (unsigned run = 0; run < (checker->quick ? 1 : 4); run++) {
        unsigned lanes = run % 2 ? 1 : LANES;
        char name[192] = "";
        append(name, sizeof name, "%s, %u lane%s%s", checked.command, lanes, PLURAL(lanes),
               run < 2 ? "" : ", again");
        Lines problems = {0};
        compare_on_gpu(&checked, lanes, &problems);
        result_send_problems(name, &problems);
    }
}

static const CheckedJob sorting_job = {"", "merge a b -m top_k_tensor_sum --beta 0.3", 0};

static void *run_job(void *job)
{
    job_run(job, NULL);
    return NULL;
}

/* False if the job was over first. */
static bool cancel_midway(Lines *problems)
{
    Job *job = new_gpu_job(&sorting_job, LANES, problems);
    pthread_t thread;
    Error error;
    if (!job)
        return true;
    if (thread_start(&thread, run_job, job, &error)) {
        while (!job_is_over(job) && !(job->state == JOB_WRITING && progress_fraction(&job->progress) > 0.1))
            sched_yield();
        job->progress.cancel = true;
        pthread_join(thread, NULL);
    } else {
        lines_add(problems, "%s", error.message);
    }
    JobState state = job->state;
    if (state == JOB_FAILED)
        lines_add(problems, "%s", job->error.message);
    if (state != JOB_DONE && path_exists(GOT))
        lines_add(problems, "the cancelled job left an output");
    job_free(job);
    return state != JOB_DONE;
}

void check_cancel(Checker *checker, size_t unused)
{
    (void)checker, (void)unused;
    Lines problems = {0};
    if (!prepare(&sorting_job))
        return;
    if (cancel_midway(&problems))
        result_send_problems("a cancel in mid-write", &problems);
    else
        result_send_reason("a cancel in mid-write", CASE_SKIPPED, "the job was over before the cancel");
    compare_on_gpu(&sorting_job, LANES, &problems);
    result_send_problems("the job after it", &problems);
}

/* The job runs once before, since CUDA takes memory for a kernel when it first runs. */
void check_full_card(Checker *checker, size_t unused)
{
    (void)unused;
    Device *gpu = &checker->gpu;
    const char *name = "a job with 48 MB free";
    if (gpu->info.memory_total - gpu->info.memory_free > MOST_USED_BY_OTHERS) {
        result_send_reason(name, CASE_SKIPPED, "another program is using the card, and would be crowded out");
        return;
    }
    Lines problems = {0};
    Buffer filling = {0};
    Error error;
    if (!prepare(&sorting_job))
        return;
    compare_on_gpu(&sorting_job, LANES, &problems);
    Lane *lane = gpu->backend->lane_open(gpu->index, &error);
    if (!lane || !gpu->backend->probe(gpu->index, &gpu->info, &error) ||
        (gpu->info.memory_free > LEFT_FREE &&
         !gpu->backend->scratch_alloc(lane, gpu->info.memory_free - LEFT_FREE, &filling, &error)))
        lines_add(&problems, "filling the card: %s", error.message);
    else if (compare_on_gpu(&sorting_job, LANES, &problems) == LANES && !problems.count)
        lines_add(&problems, "it used as many lanes as on an empty card");
    if (lane) {
        gpu->backend->buffer_free(lane, &filling);
        gpu->backend->lane_close(lane);
    }
    result_send_problems(name, &problems);
}
