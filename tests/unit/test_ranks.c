/* Selecting, sorting and assigning, against qsort and brute force. */
#include "base/random.h"
#include "compute/assignment.h"
#include "compute/cpu.h"
#include "compute/device.h"
#include "compute/element.h"
#include "compute/select.h"

#include <stdlib.h>

#include "devices.h"

enum {
    MAX_COUNT = 140001,
    SLOT = (MAX_COUNT + 1) * 8,
    ROUNDS = 60,
    MAX_SIDE = 9
};

typedef struct {
    float value;
    uint32_t index;
} Item;

static int compare_items(const void *a, const void *b)
{
    const Item *x = a, *y = b;
    int order = isnan(x->value) || isnan(y->value) ? !isnan(y->value) - !isnan(x->value)
                                                   : (x->value > y->value) - (x->value < y->value);
    return order ? order : (x->index > y->index) - (x->index < y->index);
}

/* Any bits; a few values; a narrow band; or one in which every sampled place misleads. */
static void fill(View view, size_t count, uint64_t round)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = random_bits(round, i);
        double values[] = {0, (double)(bits % 3) - 1, 1 + (double)(bits % 4096) * 0x1p-23,
                           i % ((count / 8192 - 1) | 1) ? (double)(bits % 200) : 0};
        store_double(view, i, bits >> 63 ? values[round / 6 % 4] : -values[round / 6 % 4]);
        if (round / 6 % 4 == 0)
            memcpy((char *)view.data + i * dtype_size(view.dtype), &bits, dtype_size(view.dtype));
    }
}

static float select_in_chunks(const Backend *backend, Lane *lane, View in, size_t count, size_t rank,
                              size_t step)
{
    static Selection selection;
    Error error;
    for (selection_start(&selection, count, rank); !selection.found;) {
        for (size_t first = 0; first < count; first += step)
            assert_true(selection_add(&selection, backend, lane,
                                      (View){(char *)in.data + first * dtype_size(in.dtype), in.dtype},
                                      (View){0}, first, MIN(step, count - first), &error));
        assert_true(selection_end_pass(&selection, &error));
    }
    return float_of_bits(selection.step.low);
}

static void check_round(const Backend *backend, Lane *lane, const Buffer *buffer, uint64_t round)
{
    static const Dtype dtypes[] = {DTYPE_F16, DTYPE_BF16, DTYPE_F32, DTYPE_F64, DTYPE_F8_E4M3, DTYPE_F8_E5M2};
    static Item items[MAX_COUNT];
    size_t count = round < 24 ? MAX_COUNT : 1 + random_bits(0, round) % 2000;
    View host = {buffer->host, dtypes[round % 6]}, keys = {buffer->device, host.dtype};
    Buffer scratch;
    Error error;
    fill(host, count, round);
    assert_true(backend->scratch_alloc(lane, backend->sort_bytes(count, host.dtype) + 1, &scratch, &error));
    backend->upload(lane, buffer, 0, (size_t)3 * SLOT); /* or the download would read what nothing wrote */
    backend->sort(lane, &(Sort){count, keys, (uint32_t *)(buffer->device + SLOT), .scratch = scratch.device});
    backend->sort(
        lane, &(Sort){count, keys, .sorted = buffer->device + (size_t)2 * SLOT, .scratch = scratch.device});
    backend->download(lane, buffer, SLOT, (size_t)2 * SLOT);
    assert_true(backend->finish(lane, &(NonFiniteCounts){0}, &error));
    backend->buffer_free(lane, &scratch);

    for (uint32_t i = 0; i < count; i++)
        items[i] = (Item){load_rounded(host, i), i};
    qsort(items, count, sizeof *items, compare_items);
    View sorted = {buffer->host + (size_t)2 * SLOT, host.dtype == DTYPE_F64 ? DTYPE_F32 : host.dtype};
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(((uint32_t *)(buffer->host + SLOT))[items[i].index], i);
        assert_int_equal(compare_items(&(Item){load_float(sorted, i), items[i].index}, &items[i]), 0);
        items[i].value = fabsf(items[i].value);
    }
    qsort(items, count, sizeof *items, compare_items);
    for (size_t part = 0; part <= 4; part++) {
        size_t rank = (count - 1) * part / 4;
        Item got = items[rank];
        assert_true(select_magnitude(backend, lane, keys, (View){0}, count, rank, &got.value, &error));
        assert_int_equal(compare_items(&got, &items[rank]), 0);
        if (part != round % 5)
            continue;
        got.value = select_in_chunks(backend, lane, keys, count, rank, count / 3 + round + 1);
        assert_int_equal(compare_items(&got, &items[rank]), 0);
    }
}

static void check_device(DeviceKind kind)
{
    Error error;
    Device device = open_device(kind);
    Lane *lane = device.backend->lane_open(0, &error);
    Buffer buffer;
    assert_true(device.backend->buffer_alloc(lane, (size_t)3 * SLOT, &buffer, &error));
    for (uint64_t round = 0; round < ROUNDS; round++)
        check_round(device.backend, lane, &buffer, round);
    device.backend->buffer_free(lane, &buffer);
    device.backend->lane_close(lane);
}

TEST(the_cpu_ranks_as_qsort_does)
{
    check_device(DEVICE_CPU);
    check_device(DEVICE_PORTABLE);
}

TEST(a_real_gpu_ranks_as_qsort_does)
{
    use_real_gpu();
    check_device(DEVICE_CUDA);
}

TEST(a_simulated_gpu_ranks_as_qsort_does)
{
    use_simulated_gpu();
    check_device(DEVICE_CUDA);
}

static _Atomic bool carry_on = false, stop = true;

/* The best total for each set of columns, given to the first rows. */
static double best_total(const float *scores, size_t size)
{
    double best[1 << MAX_SIDE] = {0};
    for (unsigned set = 1; set < 1U << size; set++) {
        best[set] = -INFINITY;
        for (unsigned column = 0; column < size; column++)
            if (set >> column & 1)
                best[set] =
                    fmax(best[set], best[set ^ 1U << column] +
                                        scores[(size_t)(__builtin_popcount(set) - 1) * MAX_SIDE + column]);
    }
    return best[(1U << size) - 1];
}

TEST(an_assignment_is_the_best_one)
{
    for (uint64_t round = 0; round < 3000; round++) {
        size_t size = 1 + round % MAX_SIDE;
        float scores[MAX_SIDE * MAX_SIDE];
        for (size_t i = 0; i < COUNT_OF(scores); i++)
            scores[i] = (float)(random_bits(round, i) % (round % 2 ? 3 : 1000)) - 400;
        uint32_t columns[MAX_SIDE], taken = 0;
        double total, sum = 0;
        assert_true(assign_best((Scores){scores, size, MAX_SIDE}, &carry_on, columns, &total));
        for (size_t row = 0; row < size; row++) {
            taken |= 1U << columns[row];
            sum += scores[row * MAX_SIDE + columns[row]];
        }
        assert_int_equal(taken, (1U << size) - 1);
        assert_true(sum == total && total == best_total(scores, size));
    }
}

/* Products of two sequences add up to most when both are in one order, and every row wants the same column.
 */
TEST(a_large_contested_assignment_pairs_by_order)
{
    enum {
        SIDE = 151
    };
    static float scores[SIDE * SIDE];
    for (size_t i = 0; i < COUNT_OF(scores); i++)
        scores[i] = (float)(size_t)(i / SIDE * (i % SIDE * 7 % SIDE));
    uint32_t columns[SIDE];
    assert_true(assign_best((Scores){scores, SIDE, SIDE}, &carry_on, columns, &(double){0}));
    for (size_t row = 0; row < SIDE; row++)
        assert_int_equal(columns[row] * 7 % SIDE, row);
    assert_false(assign_best((Scores){scores, SIDE, SIDE}, &stop, columns, &(double){0}));
}

RUN_TESTS(cmocka_unit_test(the_cpu_ranks_as_qsort_does), cmocka_unit_test(a_real_gpu_ranks_as_qsort_does),
          cmocka_unit_test(a_simulated_gpu_ranks_as_qsort_does),
          cmocka_unit_test(an_assignment_is_the_best_one),
          cmocka_unit_test(a_large_contested_assignment_pairs_by_order))
