/* What the graph promises to operations: lazy leaves, shared nodes, each kind of access, and the budget. */
#include "base/array.h"
#include "base/random.h"
#include "compute/element.h"
#include "graph/leaves.h"
#include "graph/linear.h"
#include "graph/rounding.h"
#include "graph/write.h"

#include <stdlib.h>
#include <unistd.h>

#include "devices.h"

enum {
    COUNT = 300007,
    THREADS = 4
};

static Graph graph;
static Stream stream = {.graph = &graph};

static void start_again(void)
{
    stream_free(&stream);
    graph_free(&graph);
    stream.graph = &graph;
}

typedef struct {
    Node node;
    atomic_size_t values_read;
} Counting;

/* Value i is i. */
static bool read_counting(const Node *node, uint64_t first, size_t count, void *out, Error *error)
{
    (void)error;
    ((Counting *)node)->values_read += count;
    for (size_t i = 0; i < count; i++)
        ((float *)out)[i] = (float)(first + i);
    return true;
}

static const Node *counting(void)
{
    static const NodeType type = {.read = read_counting};
    Node *node = node_new(&graph, &type, sizeof(Counting), NULL, 0);
    node->count = COUNT;
    return node;
}

static size_t values_read(const Node *node)
{
    return ((const Counting *)node)->values_read;
}

static Node *node_on(const NodeType *type, const Node *input)
{
    return node_new(&graph, type, sizeof(Node), &input, 1);
}

static void add_output(size_t index, const char *name, const Node *value)
{
    if (index == stream.sink_count) {
        ARRAY_GROW(stream.sinks, stream.sink_count);
        stream.sinks[stream.sink_count++] = (Sink){.path = "never-committed",
                                                   .format = format_of_output(SAFETENSORS_EXTENSION),
                                                   .metadata = cJSON_CreateObject(),
                                                   .tensors = arena_alloc(&graph.arena, 8, sizeof(Tensor))};
    }
    Tensor *tensor = &stream.sinks[index].tensors[stream.sinks[index].count++];
    *tensor = (Tensor){
        name, DTYPE_F32, 1, {value->count}, .value = node_round(&graph, value, DTYPE_F32, NULL, name)};
    assert_true(tensor_measure(tensor));
}

static bool write_out(Device device, Progress *progress, unsigned *threads, Error *error)
{
    for (Sink *sink = stream.sinks; sink < stream.sinks + stream.sink_count; sink++) {
        assert_true(
            sink->format->lay_out((OutputContents){.tensors = sink->tensors, sink->count, sink->metadata},
                                  &graph.arena, &sink->layout, NULL, error));
        char path[] = "stream-XXXXXX";
        sink->output = (Output){.path = sink->path, .fd = mkstemp(path)};
        unlink(path);
    }
    return stream_write(&stream, &device, threads, progress, error);
}

static void write_all(void)
{
    Error error;
    Progress progress = {0};
    assert_true(write_out(open_device(DEVICE_CPU), &progress, &(unsigned){THREADS}, &error));
    assert_int_equal(progress.done, progress.total);
}

static float written[COUNT];

static void read_back(size_t sink, size_t index)
{
    const Tensor *tensor = &stream.sinks[sink].tensors[index];
    assert_int_equal(pread(stream.sinks[sink].output.fd, written, tensor->bytes, (off_t)tensor->offset),
                     tensor->bytes);
}

static void expect_line(size_t sink, size_t tensor, float slope, float intercept)
{
    read_back(sink, tensor);
    size_t wrong = 0;
    for (size_t i = 0; i < COUNT; i++)
        wrong += written[i] != slope * (float)i + intercept;
    assert_int_equal(wrong, 0);
}

static bool copy_first(const Node *node, const Chunk *chunk, Error *error)
{
    (void)node;
    Combine step = {chunk->count, 1, .out = chunk->target, .weight = {1}};
    if (!chunk_input(chunk, 0, step.in, error))
        return false;
    chunk->backend->combine(chunk->lane, &step);
    return true;
}

TEST(outputs_share_one_read_and_unused_leaves_are_not_read)
{
    static const NodeType first_of_two = {.run = copy_first};
    const Node *used = counting(), *unused = counting();
    const Node *shared = node_new(&graph, &first_of_two, sizeof(Node), (const Node *[]){used, unused}, 2);
    add_output(0, "w", node_scaled(&graph, shared, 2));
    add_output(1, "w", node_scaled(&graph, shared, -4));
    add_output(2, "w", used);
    write_all();
    expect_line(0, 0, 2, 0);
    expect_line(1, 0, -4, 0);
    expect_line(2, 0, 1, 0);
    assert_int_equal(values_read(used), COUNT);
    assert_int_equal(values_read(unused), 0);
    start_again();
}

typedef struct {
    bool found;
    float value;
} Largest;

static bool find_largest(const Node *node, const Chunk *chunk, Error *error)
{
    (void)node;
    Moments moments = {0};
    Reduce step = {.count = chunk->count, .inputs = 1};
    Largest *largest = chunk->state;
    if (!chunk_input(chunk, 0, step.in, error) ||
        !chunk->backend->describe(chunk->lane, &step, &moments, error))
        return false;
    *largest =
        (Largest){true, largest->found ? fmaxf(largest->value, (float)moments.most) : (float)moments.most};
    return true;
}

static bool subtract_largest(const Node *node, const Chunk *chunk, Error *error)
{
    (void)node;
    View in;
    if (!chunk_input(chunk, 0, &in, error))
        return false;
    for (size_t i = 0; i < chunk->count; i++)
        store_float(chunk->target, i, load_float(in, i) - ((const Largest *)chunk->state)->value);
    return true;
}

static const NodeType centring = {.run = subtract_largest,
                                  .access = ACCESS_TWO_PASS,
                                  .measure = find_largest,
                                  .state_size = sizeof(Largest)};

TEST(each_level_of_two_passes_costs_one_more_read)
{
    const Node *leaf = counting(), *once = node_on(&centring, node_scaled(&graph, leaf, 2));
    add_output(0, "w", node_on(&centring, node_scaled(&graph, once, -1)));
    add_output(1, "w", node_on(&centring, leaf));
    write_all();
    expect_line(0, 0, -2, 0);
    expect_line(1, 0, 1, 1 - COUNT);
    assert_int_equal(values_read(leaf), 3 * COUNT);
    start_again();
}

enum {
    ROW = 1013
};

static bool copy_whole_rows(const Node *node, const Chunk *chunk, Error *error)
{
    bool whole = chunk->first % node->row == 0 &&
                 (chunk->count % node->row == 0 || chunk->first + chunk->count == node->count);
    return whole && copy_first(node, chunk, error);
}

static const Node *by_rows(const Node *input, uint64_t row)
{
    static const NodeType type = {.run = copy_whole_rows};
    Node *node = node_on(&type, input);
    node->row = row;
    return node;
}

TEST(chunks_keep_the_rows_of_every_node_whole)
{
    add_output(0, "w", by_rows(by_rows(counting(), ROW), 6));
    write_all();
    expect_line(0, 0, 1, 0);
    start_again();
}

static atomic_int in_hand, most_in_hand;

static bool reverse(const Node *node, const Chunk *chunk, Error *error)
{
    View in;
    if (++in_hand > 1)
        most_in_hand = 2;
    bool ok = chunk_input(chunk, 0, &in, error) && chunk->count == node->count;
    for (size_t i = 0; ok && i < chunk->count; i++)
        store_float(chunk->target, i, load_float(in, chunk->count - 1 - i));
    in_hand--;
    return ok;
}

static const NodeType reversing = {.run = reverse, .access = ACCESS_WHOLE, .memory_budget = 4 << 20};

TEST(whole_tensors_take_turns_within_the_budget)
{
    static const char *const names[] = {"a", "b", "c", "d", "e", "f"};
    most_in_hand = 0;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        add_output(0, names[i], node_on(&reversing, counting()));
    write_all();
    for (size_t i = 0; i < COUNT_OF(names); i++)
        expect_line(0, i, -1, COUNT - 1);
    assert_int_equal(most_in_hand, 0);
    start_again();
}

TEST(small_reads_of_a_whole_tensor_compute_it_once)
{
    const Node *leaf = counting(), *reversed = node_on(&reversing, leaf);
    for (uint64_t first = 0; first < COUNT; first += 997) {
        float value;
        assert_true(node_read(reversed, first, 1, &value, &(Error){0}));
        assert_true(value == (float)(COUNT - 1 - first));
    }
    assert_int_equal(values_read(leaf), COUNT);
    start_again();
}

TEST(a_long_chain_reuses_its_slots)
{
    const Node *node = counting();
    for (int i = 0; i < 100; i++)
        node = node_scaled(&graph, node, -1);
    assert_int_equal(program_compile(&node, 1, &graph.arena).width, 3 * sizeof(float));
    start_again();
}

enum {
    RANDOM_GRAPHS = 40,
    RANDOM_NODES = 14,
    RANDOM_LEAVES = 3,
    RANDOM_ROWS = 7,
    RANDOM_COUNT = RANDOM_ROWS * 5003 /* over one chunk */
};

static float expected[RANDOM_NODES][RANDOM_COUNT];

/* Also works out its values, which are whole numbers and so exact. */
static const Node *random_node(const Node *const *nodes, size_t index, uint64_t bits)
{
    size_t a = (bits >> 8 & 255) % index, b = (bits >> 16 & 255) % index, kind = bits % 7;
    const float *x = expected[a], *y = expected[b];
    float largest = x[0];
    for (size_t i = 0; i < RANDOM_COUNT; i++)
        largest = fmaxf(largest, x[i]);
    for (size_t i = 0; i < RANDOM_COUNT; i++)
        expected[index][i] = kind <= 2   ? x[i] - 2 * y[i]
                             : kind == 3 ? x[i] - largest
                             : kind == 4 ? x[i % RANDOM_ROWS * (RANDOM_COUNT / RANDOM_ROWS) + i / RANDOM_ROWS]
                             : kind == 5 ? x[i]
                                         : x[RANDOM_COUNT - 1 - i];
    return kind <= 2   ? node_blend(&graph, &(Blend){.weight = {1, -2}},
                                    (const Node *[MAX_TERMS]){nodes[a], nodes[b]})
           : kind == 3 ? node_on(&centring, nodes[a])
           : kind == 4 ? node_transposed(&graph, nodes[a], RANDOM_ROWS)
           : kind == 5 ? by_rows(node_round(&graph, nodes[a], DTYPE_F32, NULL, ""), RANDOM_ROWS)
                       : node_on(&reversing, nodes[a]);
}

TEST(random_graphs_give_what_plain_arrays_do)
{
    for (uint64_t seed = 0; seed < RANDOM_GRAPHS; seed++) {
        const Node *nodes[RANDOM_NODES];
        uint64_t key = random_key(seed, "graph");
        for (size_t k = 0; k < RANDOM_LEAVES; k++) {
            for (size_t i = 0; i < RANDOM_COUNT; i++)
                expected[k][i] = (float)(random_bits(key + k + 1, i) % 9) - 4 + (float)(i > 34000);
            nodes[k] = node_of_memory(&graph, expected[k], DTYPE_F32, RANDOM_COUNT);
        }
        for (size_t k = RANDOM_LEAVES; k < RANDOM_NODES; k++)
            nodes[k] = random_node(nodes, k, random_bits(key, k));
        size_t outputs[4];
        for (size_t i = 0; i < COUNT_OF(outputs); i++)
            add_output(i, "w", nodes[outputs[i] = random_bits(key, 100 + i) % RANDOM_NODES]);
        write_all();
        for (size_t i = 0; i < COUNT_OF(outputs); i++) {
            read_back(i, 0);
            assert_memory_equal(written, expected[outputs[i]], sizeof *expected);
            size_t first = random_bits(key, 200 + i) % (RANDOM_COUNT - 9000);
            assert_true(node_read(nodes[outputs[i]], first, 9000, written, &(Error){0}));
            assert_memory_equal(written, expected[outputs[i]] + first, 9000 * sizeof(float));
        }
        start_again();
    }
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

static size_t large_scratch(const Node *node, const Backend *backend)
{
    (void)node, (void)backend;
    return 256 << 20;
}

static bool outlast_the_small(const Node *node, const Chunk *chunk, Error *error)
{
    large_started++;
    return reaches(&small_ended, 2, error) && copy_first(node, chunk, error);
}

static bool follow_the_large(const Node *node, const Chunk *chunk, Error *error)
{
    bool ok = reaches(&large_started, 1, error) && copy_first(node, chunk, error);
    small_ended++;
    return ok;
}

TEST(the_gpu_goes_on_while_the_cpu_has_what_was_too_large)
{
    static const char *const names[] = {"a", "b", "c"};
    static const NodeType large = {.run = outlast_the_small,
                                   .access = ACCESS_WHOLE,
                                   .scratch = large_scratch},
                          small = {
                              .run = follow_the_large, .access = ACCESS_WHOLE, .memory_budget = 16 << 20};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        add_output(0, names[i], node_on(i ? &small : &large, counting()));
    use_simulated_gpu();
    Device gpu = open_device(DEVICE_CUDA);
    gpu.info.memory_free = 128 << 20;
    Error error;
    if (!write_out(gpu, &(Progress){0}, &(unsigned){THREADS}, &error))
        fail_msg("%s", error.message);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        expect_line(0, i, 1, 0);
        assert_int_equal(stream.sinks->written[i].moved_to_cpu, i == 0);
    }
    start_again();
}

TEST(the_budget_limits_workers_and_a_cancel_stops_them)
{
    const Node *leaf = counting();
    add_output(0, "w", node_scaled(&graph, leaf, 2));
    graph.memory_budget = 1 << 20;
    Error error;
    unsigned threads = 64;
    assert_false(write_out(open_device(DEVICE_CPU), &(Progress){.cancel = true}, &threads, &error));
    assert_int_equal(error.kind, ERROR_CANCELLED);
    assert_in_range(threads, 1, 8);
    assert_int_equal(values_read(leaf), 0);
    start_again();
}

RUN_TESTS(cmocka_unit_test(outputs_share_one_read_and_unused_leaves_are_not_read),
          cmocka_unit_test(each_level_of_two_passes_costs_one_more_read),
          cmocka_unit_test(chunks_keep_the_rows_of_every_node_whole),
          cmocka_unit_test(whole_tensors_take_turns_within_the_budget),
          cmocka_unit_test(small_reads_of_a_whole_tensor_compute_it_once),
          cmocka_unit_test(a_long_chain_reuses_its_slots),
          cmocka_unit_test(random_graphs_give_what_plain_arrays_do),
          cmocka_unit_test(the_gpu_goes_on_while_the_cpu_has_what_was_too_large),
          cmocka_unit_test(the_budget_limits_workers_and_a_cancel_stops_them))
