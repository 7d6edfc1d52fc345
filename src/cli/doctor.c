/* sdbench doctor: what was built, what was found, and why a GPU is unusable. */
#include "base/path.h"
#include "base/text.h"
#include "base/thread.h"
#include "cli/commands.h"
#include "cli/gpu_check/gpu_check.h"
#include "cli/print.h"
#include "compute/blas.h"
#include "compute/cuda_loader.h"
#include "compute/device.h"
#include "compute/self_test.h"
#include "config.h"
#include "weights/presets.h"

#include <stdarg.h>
#include <stdlib.h>

enum {
    MAX_GPUS = 64
};

/* Lines are printed at once, so that they are there even if a driver takes the process down. */
typedef struct {
    bool as_json;
    cJSON *json;
    Lines faults; /* of the devices that compute wrongly, each after the device's name */
} Findings;

PRINTF_LIKE(3) static void say(const Findings *findings, const char *label, const char *format, ...)
{
    char text[sizeof(Error) + sizeof(DeviceInfo)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (!findings->as_json)
        print_line(stdout, "%-12s %s", label, text);
    fflush(stdout);
}

static void note(Findings *findings, const char *label, const char *key, const char *text)
{
    say(findings, label, "%s", text);
    cJSON_AddStringToObject(findings->json, key, text);
}

/* What is missing or full is no fault. A test that runs and fails is one. */
static const char *outcome_of(Findings *findings, const Device *device, bool passed, const Error *error)
{
    if (!passed && error->kind == ERROR_DEVICE)
        lines_add(&findings->faults, "%s: %s", device->id, error->message);
    return passed ? "test passed" : error->message;
}

static void examine_cpu(Findings *findings)
{
    Device device;
    Error error;
    char cpu[sizeof error.message] = "", blas[sizeof error.message] = "";
    device_open(&device, (DeviceChoice){DEVICE_CPU, 0}, &error);
    append(cpu, sizeof cpu, "%s kernels, %u processor%s; %s", device.info.name, thread_processors(),
           PLURAL(thread_processors()), outcome_of(findings, &device, self_test(&device, &error), &error));
    note(findings, "CPU", "cpu", cpu);
    const Blas *loaded = blas_load(&error);
    if (loaded)
        append(blas, sizeof blas, "%s; ", loaded->library);
    append(blas, sizeof blas, "%s",
           outcome_of(findings, &device, self_test_products(&device, &error), &error));
    note(findings, "BLAS", "blas", blas);
    note(findings, "FFTW", "fftw",
         outcome_of(findings, &device, self_test_transforms(&device, &error), &error));
}

/* False if its results are wrong. Without the library, the GPU still serves the other jobs. */
static bool examine_library(Findings *findings, const Device *device, unsigned need, Error *problem)
{
    const char *label = need == NEEDS_PRODUCTS ? "  cuBLAS" : "  cuFFT";
    LibraryVersion version;
    Error error;
    if (!device->backend->library_version(need, &version, &error)) {
        say(findings, label, "%s", error.message);
        return true;
    }
    bool passed = self_test_libraries(device, need, &error);
    say(findings, label, "%s; %s", version.text, outcome_of(findings, device, passed, &error));
    if (passed || error.kind != ERROR_DEVICE)
        return true;
    *problem = error;
    return false;
}

static bool test_gpu(Findings *findings, const Device *device, Error *problem)
{
    bool passed = self_test(device, problem);
    say(findings, device->id, "%s, %s free of %s; %s%s", device->info.name,
        format_size(device->info.memory_free).text, format_size(device->info.memory_total).text,
        passed ? "" : "unusable: ", outcome_of(findings, device, passed, problem));
    if (!passed)
        return false;
    bool products = examine_library(findings, device, NEEDS_PRODUCTS, problem);
    return examine_library(findings, device, NEEDS_TRANSFORMS, problem) && products;
}

/* Returns false once there is no such GPU. */
static bool examine_gpu(Findings *findings, int index, cJSON *usable)
{
    Device device;
    Error problem;
    bool found = device_find(&device, (DeviceChoice){DEVICE_CUDA, index}, &problem),
         exists = *device.info.name;
    if (!found && (exists || index == 0))
        say(findings, exists ? device.id : "GPU", "unusable: %s", problem.message);
    if (found && test_gpu(findings, &device, &problem))
        cJSON_AddItemToArray(usable, cJSON_CreateString(device.id));
    else if (index == 0)
        cJSON_AddStringToObject(findings->json, "gpu_problem", problem.message);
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
    cJSON_AddItemToObject(findings->json, "gpus", usable);
}

static void examine_presets(Findings *findings)
{
    Presets presets;
    Error error;
    presets_load(&presets);
    char *path = path_in_xdg(XDG_CONFIG, PRESETS_FILE, &error);
    note(findings, "presets", "presets",
         presets.unreadable ? presets.problem.message
         : path             ? path
                            : error.message);
    free(path);
    presets_free(&presets);
}

static bool examine(bool as_json, Error *error)
{
    Findings findings = {.as_json = as_json, .json = cJSON_CreateObject()};
    note(&findings, "sdbench", "version", PACKAGE_VERSION);
    examine_cpu(&findings);
    examine_cuda(&findings);
    examine_presets(&findings);
    cJSON_AddItemToObject(findings.json, "faults", json_from_lines(&findings.faults));
    if (as_json)
        print_json(findings.json);
    else
        cJSON_Delete(findings.json);
    fflush(stdout);
    for (size_t i = 0; i < findings.faults.count; i++)
        print_line(stderr, "sdbench: %s", findings.faults.items[i]);
    bool ok = !findings.faults.count;
    if (!ok) {
        if (!starts_with(findings.faults.items[findings.faults.count - 1], "cpu"))
            print_line(stderr, "sdbench: `sdbench doctor --gpu-check` shows the values that differ");
        error->kind = ERROR_REPORTED;
    }
    lines_free(&findings.faults);
    return ok;
}

static bool run(const Settings *settings, Error *error)
{
    if (settings->operands.count)
        return fail_usage(error, "doctor takes no arguments");
    if (settings_given(settings, "gpu-check"))
        return gpu_check_run(settings, error);
    for (const Option *option = gpu_check_options; option->name; option++)
        if (settings_given(settings, option->name))
            return fail_usage(error, "--%s goes with --gpu-check", option->name);
    return examine(settings_given(settings, "json"), error);
}

const Command doctor_command = {
    .name = "doctor",
    .operands = "",
    .summary = "say what was built and found, and check that a GPU computes rightly",
    .tables = (const Option *const[]){gpu_check_options, json_options, NULL},
    .run = run,
};
