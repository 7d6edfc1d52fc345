/* The write loop's promises to operations: lazy sources, several sinks, each reach, and the budget. */
#include "compute/element.h"
#include "stream/linear.h"
#include "stream/write.h"

#include <stdlib.h>
#include <unistd.h>

#include "devices.h"

enum {
    COUNT = 300007,
    THREADS = 4
};

typedef struct {
    atomic_size_t elements_read;
} Meter;

/* Element i is i. */
static bool read_counting(const Source *source, uint64_t first, size_t count, void *out, Error *error)
{
    (void)error;
    ((Meter *)source->origin)->elements_read += count;
    for (size_t i = 0; i < count; i++)
        ((float *)out)[i] = (float)(first + i);
    return true;
}

static Source counting(Meter *meter)
{
    return (Source){.read = read_counting, .dtype = DTYPE_F32, .origin = meter};
}

static Route add_route(Stream *stream, size_t sink, const char *name, const Stage *first, const Stage *second)
{
    Error error;
    Route route;
    if (sink == stream->sink_count)
        assert_true(stream_add_sink(stream, "never-committed", cJSON_CreateObject(), &error));
    assert_true(stream_add_tensor(stream, sink, name, &(Tensor){.rank = 1, .shape = {COUNT}}, DTYPE_F32,
                                  &route, &error));
    route.stages[0] = first;
    route.stages[1] = second;
    route.stage_count = second ? 2 : 1;
    return route;
}

static void add_flow(Stream *stream, Meter *first, Meter *second, Route *routes, size_t count)
{
    Error error;
    assert_true(stream_add_flow(
        stream, &(Flow){COUNT, {counting(first), counting(second)}, 2, routes, .route_count = count},
        &error));
}

static bool write_out(Stream *stream, Device device, Progress *progress, unsigned *threads, Error *error)
{
    for (Sink *sink = stream->sinks; sink < stream->sinks + stream->sink_count; sink++) {
        assert_true(safetensors_lay_out(sink->tensors, sink->count, sink->metadata, &stream->arena,
                                        &sink->layout, error));
        char path[] = "stream-XXXXXX";
        sink->output = (Output){.path = sink->path, .fd = mkstemp(path), .folder_fd = -1};
        unlink(path);
    }
    return stream_write(stream, &device, threads, progress, error);
}

static void write_all(Stream *stream)
{
    Error error;
    Progress progress = {0};
    assert_true(write_out(stream, open_device(DEVICE_CPU), &progress, &(unsigned){THREADS}, &error));
    assert_int_equal(progress.done, progress.total);
}

static void expect_line(const Sink *sink, size_t tensor, float slope, float intercept)
{
    static float values[COUNT];
    assert_int_equal(pread(sink->output.fd, values, sizeof values, (off_t)sink->tensors[tensor].offset),
                     sizeof values);
    for (size_t i = 0; i < COUNT; i++)
        assert_true(values[i] == slope * (float)i + intercept);
}

TEST(sinks_share_one_read_and_unused_sources_are_not_read)
{
    Stream stream = {0};
    Meter used = {0}, unused = {0};
    Route routes[] = {add_route(&stream, 0, "w", stage_blend(&stream.arena, &(Blend){.weight = {2}}), NULL),
                      add_route(&stream, 1, "w", stage_blend(&stream.arena, &(Blend){.weight = {-4}}), NULL)};
    add_flow(&stream, &used, &unused, routes, 2);
    write_all(&stream);
    expect_line(&stream.sinks[0], 0, 2, 0);
    expect_line(&stream.sinks[1], 0, -4, 0);
    assert_int_equal(used.elements_read, COUNT);
    assert_int_equal(unused.elements_read, 0);
    stream_free(&stream);
}

static bool find_largest(const Stage *stage, const Chunk *chunk, Error *error)
{
    (void)stage, (void)error;
    for (size_t i = 0; i < chunk->count; i++)
        *(float *)chunk->state = fmaxf(*(float *)chunk->state, load_float(chunk->value, i));
    return true;
}

static bool subtract_largest(const Stage *stage, const Chunk *chunk, Error *error)
{
    (void)stage, (void)error;
    for (size_t i = 0; i < chunk->count; i++)
        store_float(chunk->target, i, load_float(chunk->value, i) - *(float *)chunk->state);
    return chunk->count < COUNT;
}

TEST(two_passes_see_everything_first_in_chunks)
{
    const Stage centre = {subtract_largest, REACH_TWO_PASSES, find_largest, .state_size = sizeof(float)};
    Stream stream = {0};
    Meter meter = {0};
    Route route = add_route(&stream, 0, "w", stage_blend(&stream.arena, &(Blend){.weight = {2}}), &centre);
    add_flow(&stream, &meter, &meter, &route, 1);
    write_all(&stream);
    expect_line(&stream.sinks[0], 0, 2, -2 * (COUNT - 1));
    assert_int_equal(meter.elements_read, 2 * COUNT);
    stream_free(&stream);
}

enum {
    ROW = 1013
};

static bool cast_whole_rows(const Stage *stage, const Chunk *chunk, Error *error)
{
    (void)stage;
    bool whole = chunk->first % ROW == 0 && (chunk->count % ROW == 0 || chunk->first + chunk->count == COUNT);
    return whole && chunk->count < COUNT && stage_cast.run(&stage_cast, chunk, error);
}

TEST(chunks_keep_rows_whole)
{
    const Stage by_rows = {.run = cast_whole_rows};
    Stream stream = {0};
    Meter meter = {0};
    Route route = add_route(&stream, 0, "w", &by_rows, NULL);
    add_flow(&stream, &meter, &meter, &route, 1);
    stream.flows[0].row_length = ROW;
    write_all(&stream);
    expect_line(&stream.sinks[0], 0, 1, 0);
    stream_free(&stream);
}

static atomic_int in_hand;

static bool reverse_alone(const Stage *stage, const Chunk *chunk, Error *error)
{
    (void)stage;
    bool alone = ++in_hand == 1;
    View source;
    chunk_source(chunk, 0, &source, error);
    for (size_t i = 0; i < chunk->count; i++)
        store_float(chunk->target, i, load_float(source, chunk->count - 1 - i));
    return --in_hand == 0 && alone;
}

TEST(whole_tensors_take_turns_within_the_budget)
{
    static const char *const names[] = {"a", "b", "c", "d", "e", "f"};
    const Stage reverse = {.run = reverse_alone, .reach = REACH_WHOLE};
    Stream stream = {.memory_budget = 6 << 20};
    Meter meter = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        Route route = add_route(&stream, 0, names[i], &reverse, NULL);
        add_flow(&stream, &meter, &meter, &route, 1);
    }
    write_all(&stream);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        expect_line(&stream.sinks[0], i, -1, COUNT - 1);
    stream_free(&stream);
}

static atomic_int large_started, small_ended;

static bool reaches(const atomic_int *count, int wanted, Error *error)
{
    for (int tries = 0; tries < 10000 && *count < wanted; tries++)
        usleep(1000);
    if (*count < wanted)
        error_set(error, ERROR_FAILED, "one device waited for the other");
    return *count >= wanted;
}

static size_t large_scratch(const Stage *stage, const Backend *backend)
{
    (void)stage, (void)backend;
    return 256 << 20;
}

static bool outlast_the_small(const Stage *stage, const Chunk *chunk, Error *error)
{
    large_started++;
    return reaches(&small_ended, 2, error) && stage_cast.run(stage, chunk, error);
}

static bool follow_the_large(const Stage *stage, const Chunk *chunk, Error *error)
{
    bool ok = reaches(&large_started, 1, error) && stage_cast.run(stage, chunk, error);
    small_ended++;
    return ok;
}

TEST(the_gpu_goes_on_while_the_cpu_has_what_was_too_large)
{
    static const char *const names[] = {"a", "b", "c"};
    const Stage large = {.run = outlast_the_small, .reach = REACH_WHOLE, .scratch = large_scratch},
                small = {.run = follow_the_large, .reach = REACH_WHOLE};
    Stream stream = {.memory_budget = 16 << 20};
    Meter meter = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        Route route = add_route(&stream, 0, names[i], i ? &small : &large, NULL);
        add_flow(&stream, &meter, &meter, &route, 1);
    }
    use_simulated_gpu();
    Device gpu = open_device(DEVICE_CUDA);
    gpu.info.memory_free = 128 << 20;
    Error error;
    if (!write_out(&stream, gpu, &(Progress){0}, &(unsigned){THREADS}, &error))
        fail_msg("%s", error.message);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        expect_line(&stream.sinks[0], i, 1, 0);
        assert_int_equal(stream.flows[i].moved_to_cpu, i == 0);
    }
    stream_free(&stream);
}

TEST(the_budget_limits_workers_and_a_cancel_stops_them)
{
    Stream stream = {.memory_budget = 1 << 20};
    Meter meter = {0};
    Route route = add_route(&stream, 0, "w", &stage_cast, NULL);
    add_flow(&stream, &meter, &meter, &route, 1);
    Error error;
    unsigned threads = 64;
    assert_false(write_out(&stream, open_device(DEVICE_CPU), &(Progress){.cancel = true}, &threads, &error));
    assert_int_equal(error.kind, ERROR_CANCELLED);
    assert_in_range(threads, 1, 8);
    assert_int_equal(meter.elements_read, 0);
    stream_free(&stream);
}

RUN_TESTS(cmocka_unit_test(sinks_share_one_read_and_unused_sources_are_not_read),
          cmocka_unit_test(two_passes_see_everything_first_in_chunks),
          cmocka_unit_test(chunks_keep_rows_whole),
          cmocka_unit_test(whole_tensors_take_turns_within_the_budget),
          cmocka_unit_test(the_gpu_goes_on_while_the_cpu_has_what_was_too_large),
          cmocka_unit_test(the_budget_limits_workers_and_a_cancel_stops_them))
