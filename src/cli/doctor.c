/* sdbench doctor: what was built, what was found, and why a GPU is unusable. */
#include "base/path.h"
#include "base/text.h"
#include "base/thread.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "compute/blas.h"
#include "compute/cuda_loader.h"
#include "compute/device.h"
#include "compute/self_test.h"
#include "config.h"
#include "model/presets.h"

#include <stdlib.h>

enum {
    MAX_GPUS = 64
};

/* Gathers the findings in both forms. */
typedef struct {
    Lines lines;
    cJSON *json;
    bool complete;
} Findings;

static void note(Findings *findings, const char *label, const char *key, const char *text)
{
    lines_add(&findings->lines, "%-12s %s", label, text);
    findings->complete &= json_put(findings->json, key, cJSON_CreateString(text));
}

static void examine_cpu(Findings *findings)
{
    Device device;
    Error error;
    char cpu[sizeof error.message] = "", blas[sizeof error.message] = "";
    bool open = device_open(&device, (DeviceChoice){DEVICE_CPU, 0}, &error);
    if (open && self_test(&device, &error))
        append(cpu, sizeof cpu, "%s kernels, %u processor%s; test passed", device.info.name,
               thread_processors(), PLURAL(thread_processors()));
    note(findings, "CPU", "cpu", *cpu ? cpu : error.message);
    if (open && self_test_products(&device, &error))
        append(blas, sizeof blas, "%s; test passed", blas_load(&error)->library);
    note(findings, "BLAS", "blas", *blas ? blas : error.message);
    note(findings, "FFTW", "fftw",
         open && self_test_transforms(&device, &error) ? "test passed" : error.message);
}

/* Returns false once there is no such GPU. */
static bool examine_gpu(Findings *findings, int index, cJSON *usable)
{
    Device device;
    Error error;
    if (device_open(&device, (DeviceChoice){DEVICE_CUDA, index}, &error)) {
        lines_add(&findings->lines, "%-12s %s, %s free of %s; test passed", device.id, device.info.name,
                  format_size(device.info.memory_free).text, format_size(device.info.memory_total).text);
        lines_add(&findings->lines, "%-12s %s", "  cuBLAS",
                  self_test_products(&device, &error) ? "test passed" : error.message);
        lines_add(&findings->lines, "%-12s %s", "  cuFFT",
                  self_test_transforms(&device, &error) ? "test passed" : error.message);
        findings->complete &= json_push(usable, cJSON_CreateString(device.id));
        return true;
    }
    bool exists = *device.info.name;
    if (exists || index == 0)
        lines_add(&findings->lines, "%-12s unusable: %s", exists ? device.id : "GPU", error.message);
    if (index == 0)
        findings->complete &= json_put(findings->json, "gpu_problem", cJSON_CreateString(error.message));
    return exists;
}

static void examine_cuda(Findings *findings)
{
    note(findings, "CUDA build", "cuda_build", cuda_build_description() ? cuda_build_description() : "none");
    Error ignored;
    char *module = cuda_module_path(&ignored);
    note(findings, "CUDA module", "cuda_module", module ? module : "none");
    free(module);

    cJSON *usable = cJSON_CreateArray();
    for (int index = 0; index < MAX_GPUS && examine_gpu(findings, index, usable);)
        index++;
    findings->complete &= json_put(findings->json, "gpus", usable);
}

static void examine_presets(Findings *findings)
{
    Presets presets;
    Error error;
    char *path = presets_load(&presets, &error) ? path_in_xdg(XDG_CONFIG, PRESETS_FILE, &error) : NULL;
    note(findings, "presets", "presets",
         presets.unreadable ? presets.problem.message
         : path             ? path
                            : error.message);
    free(path);
    presets_free(&presets);
}

static bool run(const Settings *settings, Error *error)
{
    if (settings->operands.count)
        return fail_usage(error, "doctor takes no arguments");
    Findings findings = {.json = cJSON_CreateObject(), .complete = true};
    note(&findings, "sdbench", "version", PACKAGE_VERSION);
    examine_cpu(&findings);
    examine_cuda(&findings);
    examine_presets(&findings);

    bool as_json = settings_given(settings, "json");
    if (!as_json)
        print_lines(&findings.lines);
    lines_free(&findings.lines);
    cJSON *json = json_finish(findings.json, as_json && findings.complete);
    return !as_json || print_json(json, error);
}

const Command doctor_command = {
    .name = "doctor",
    .operands = "",
    .summary = "say what was built, what was found, and why a GPU is unusable",
    .tables = (const Option *const[]){json_options, NULL},
    .run = run,
};
