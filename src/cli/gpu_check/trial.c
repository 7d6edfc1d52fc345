/* Fills arrays with hard values, and compares what a kernel wrote on the GPU with the CPU's result. */
#include "cli/gpu_check/internal.h"

#include "base/random.h"
#include "compute/element.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>

enum {
    BUFFER_BYTES = 160 << 20,
    QUICK_BUFFER_BYTES = 24 << 20,
    GUARD_BYTES = BUFFER_ALIGNMENT,
    POISON = 0x5A,
    MAX_PROBLEMS = 24
};

bool trial_open(Trial *trial, const Checker *checker)
{
    const Backend *backend = checker->gpu.backend;
    size_t size = checker->quick ? QUICK_BUFFER_BYTES : BUFFER_BYTES;
    *trial = (Trial){.checker = checker, .backend = backend, .wanted = aligned_alloc(BUFFER_ALIGNMENT, size)};
    Error error;
    if ((trial->wanted || fail_memory(&error)) && (trial->cpu_lane = portable_backend.lane_open(0, &error)) &&
        (trial->lane = backend->lane_open(checker->gpu.index, &error)) &&
        backend->buffer_alloc(trial->lane, size, &trial->buffer, &error))
        return true;
    result_send_reason("opening a lane", CASE_FAILED, error.message);
    trial_close(trial);
    return false;
}

void trial_close(Trial *trial)
{
    if (trial->broken)
        result_send_reason("the rest of the group", CASE_SKIPPED,
                           "its other cases cannot run after that failure");
    if (trial->lane) {
        trial->backend->buffer_free(trial->lane, &trial->buffer);
        trial->backend->lane_close(trial->lane);
    }
    portable_backend.lane_close(trial->cpu_lane);
    free(trial->wanted);
}

void trial_begin(Trial *trial, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(trial->name, sizeof trial->name, format, arguments);
    va_end(arguments);
    trial->shown = false;
}

void trial_begin_run(Trial *trial, Values values, size_t count)
{
    static const char *const names[] = {
        [VALUES_SPECIAL] = "special values", [VALUES_HALVES] = "halves",
        [VALUES_WEIGHTS] = "weights",        [VALUES_BITS] = "random patterns",
        [VALUES_EQUAL] = "equal values",     [VALUES_SORTED] = "sorted values",
        [VALUES_PRECISE] = "20-bit values"};
    snprintf(trial->run, sizeof trial->run, "%zu %s", count, names[values]);
    trial->used = 0;
}

void trial_end(Trial *trial)
{
    result_send_problems(trial->name, &trial->problems);
}

void trial_problem(Trial *trial, const char *format, ...)
{
    char text[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (trial->problems.count < MAX_PROBLEMS)
        lines_add(&trial->problems, "on %s: %s", trial->run, text);
}

static void store_bits(View view, size_t i, uint64_t bits)
{
    memcpy((char *)view.data + i * dtype_size(view.dtype), &bits, dtype_size(view.dtype));
}

Bits bits_label(View view, size_t index)
{
    uint64_t bits = 0;
    size_t size = dtype_size(view.dtype);
    memcpy(&bits, (const char *)view.data + index * size, size);
    Bits label = {""};
    append(label.text, sizeof label.text, "0x%0*" PRIX64, 2 * (int)size, bits);
    if (dtype_is_computable(view.dtype))
        append(label.text, sizeof label.text, " (%.9g)", load_double(view, index));
    return label;
}

static void store_special(View view, size_t i, size_t choice)
{
    unsigned width = dtype_bits(view.dtype);
    unsigned fraction = view.dtype == DTYPE_F64    ? 52
                        : view.dtype == DTYPE_F32  ? 23
                        : view.dtype == DTYPE_F16  ? 10
                        : view.dtype == DTYPE_BF16 ? 7
                                                   : FP8_FRACTION_BITS(view.dtype);
    uint64_t sign = UINT64_C(1) << (width - 1), normal = UINT64_C(1) << fraction, infinity = sign - normal,
             one = sign / 2 - normal;
    const uint64_t patterns[] = {
        0, 1, normal - 1, normal, one, one + 1, infinity - 1, infinity, infinity + 1, sign - 1};
    /* Where narrower types overflow and underflow. */
    const double numbers[] = {65504, 65520, 464, 0x1p-25};
    _Static_assert(2 * (COUNT_OF(patterns) + COUNT_OF(numbers)) == SPECIAL_VALUES, "each with either sign");
    if (choice / 2 < COUNT_OF(patterns))
        store_bits(view, i, patterns[choice / 2] | (choice % 2 ? sign : 0));
    else
        store_double(view, i, numbers[choice / 2 - COUNT_OF(patterns)] * (choice % 2 ? -1 : 1));
}

static void store_half(View view, size_t i, unsigned nth)
{
    /* An odd multiplier visits every pattern too, in another order. */
    uint16_t half = (uint16_t)(i * (1 + 20252 * (size_t)nth));
    if (dtype_size(view.dtype) == 1)
        store_bits(view, i, nth == 1 ? i >> 8 : half);
    else if (dtype_size(view.dtype) == 2)
        store_bits(view, i, half);
    else
        store_double(view, i, ((double)float_of_half(half) + float_of_half((uint16_t)(half + 1))) / 2);
}

/* Of mean 0 and a deviation of about 0.05. */
static double weight_of(uint64_t bits)
{
    return ((double)(bits >> 43) + (double)(bits >> 22 & 0x1FFFFF) + (double)(bits & 0x1FFFFF) - 0x1.8p21) *
           0x1p-21 / 10;
}

static void store_value(View view, size_t i, size_t count, Values values, unsigned nth)
{
    static const size_t places[] = {1, SPECIAL_VALUES, (size_t)SPECIAL_VALUES * SPECIAL_VALUES};
    uint64_t bits = random_bits(random_bits(count, nth), i);
    if (values == VALUES_SPECIAL)
        store_special(view, i, i / places[nth % COUNT_OF(places)] % SPECIAL_VALUES);
    else if (values == VALUES_HALVES)
        store_half(view, i, nth);
    else if (values == VALUES_BITS)
        store_bits(view, i, bits);
    else if (values == VALUES_WEIGHTS)
        store_double(view, i, weight_of(random_bits(count, i)) + weight_of(bits) / 3);
    else if (values == VALUES_PRECISE)
        store_double(view, i, ((double)(bits >> 44) - 0x1p19) * 0x1p-19);
    else
        store_double(view, i, values == VALUES_EQUAL ? 0.25 / (nth + 1) : (double)i / (double)count - 0.5);
}

static size_t bytes_of(const TrialArray *array)
{
    return array->count * dtype_size(array->host.dtype);
}

static TrialArray new_array(Trial *trial, Dtype dtype, size_t count)
{
    size_t offset = trial->used + GUARD_BYTES;
    trial->used = offset + buffer_aligned(count * dtype_size(dtype)) + GUARD_BYTES;
    assert(trial->used <= trial->buffer.size);
    return (TrialArray){count,
                        offset,
                        {trial->buffer.host + offset, dtype},
                        {trial->buffer.device + offset, dtype},
                        {trial->wanted + offset, dtype}};
}

TrialArray trial_input(Trial *trial, Dtype dtype, size_t count, Values values, unsigned nth)
{
    TrialArray array = new_array(trial, dtype, count);
    for (size_t i = 0; i < count; i++)
        store_value(array.host, i, count, values, nth);
    trial->backend->upload(trial->lane, &trial->buffer, array.offset, bytes_of(&array));
    return array;
}

TrialArray trial_output(Trial *trial, Dtype dtype, size_t count)
{
    TrialArray array = new_array(trial, dtype, count);
    size_t start = array.offset - GUARD_BYTES, size = bytes_of(&array) + (size_t)2 * GUARD_BYTES;
    memset(trial->buffer.host + start, POISON, size);
    memset(trial->wanted + start, POISON, size);
    trial->backend->upload(trial->lane, &trial->buffer, start, size);
    return array;
}

bool trial_fetch(Trial *trial, const TrialArray *output, NonFiniteCounts *non_finite)
{
    size_t size = bytes_of(output);
    Error error;
    trial->backend->download(trial->lane, &trial->buffer, output->offset - GUARD_BYTES,
                             size + (size_t)2 * GUARD_BYTES);
    if (!trial_ran(
            trial,
            trial->backend->finish(trial->lane, non_finite ? non_finite : &(NonFiniteCounts){0}, &error),
            &error))
        return false;
    const char *got = output->host.data, *wanted = output->wanted.data;
    if (memcmp(got - GUARD_BYTES, wanted - GUARD_BYTES, GUARD_BYTES) != 0)
        trial_problem(trial, "the guard bytes before the output have changed");
    if (memcmp(got + size, wanted + size, GUARD_BYTES) != 0)
        trial_problem(trial, "the guard bytes after the output have changed");
    return true;
}

static bool differs(const TrialArray *output, const double *limits, size_t i)
{
    size_t size = dtype_size(output->host.dtype);
    return limits ? !(fabs(load_double(output->host, i) - load_double(output->wanted, i)) <= limits[i])
                  : memcmp((char *)output->host.data + i * size, (char *)output->wanted.data + i * size,
                           size) != 0;
}

static void show_mismatch(Trial *trial, const TrialArray *output, size_t i, const TrialArray *inputs,
                          size_t input_count)
{
    char from[MAX_COMPARED * sizeof(Bits)] = "";
    for (size_t k = 0; k < input_count; k++)
        append(from, sizeof from, "%s%s", k ? ", " : ", from ", bits_label(inputs[k].host, i).text);
    lines_add(&trial->problems, "  [%zu] got %s, wanted %s%s", i, bits_label(output->host, i).text,
              bits_label(output->wanted, i).text, from);
}

void trial_compare(Trial *trial, const char *what, const TrialArray *output, const double *limits,
                   const TrialArray *inputs, size_t input_count)
{
    if (!limits && memcmp(output->host.data, output->wanted.data, bytes_of(output)) == 0)
        return;
    size_t wrong = 0, first[MISMATCHES_SHOWN];
    for (size_t i = 0; i < output->count; i++)
        if (differs(output, limits, i) && wrong++ < MISMATCHES_SHOWN)
            first[wrong - 1] = i;
    if (!wrong)
        return;
    trial_problem(trial, "%zu of %zu %s differ", wrong, output->count, what);
    /* Three for a case's first wrong run, and one for each later one. */
    for (size_t k = 0;
         k < MIN(wrong, trial->shown ? 1 : MISMATCHES_SHOWN) && trial->problems.count < MAX_PROBLEMS; k++)
        show_mismatch(trial, output, first[k], inputs, input_count);
    trial->shown = true;
}
