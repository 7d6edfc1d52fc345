/* CUB's sort, scan and reduction on the runtime, against the C++ library's. */
#include <algorithm>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <numeric>
#include <random>
#include <stdio.h>
#include <vector>

template <typename T> static T *on_device(const std::vector<T> &values)
{
    T *copy;
    cudaMalloc(&copy, values.size() * sizeof(T));
    cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
    return copy;
}

template <typename T> static bool holds(const T *device, const std::vector<T> &wanted)
{
    std::vector<T> got(wanted.size());
    cudaMemcpy(got.data(), device, got.size() * sizeof(T), cudaMemcpyDeviceToHost);
    return got == wanted;
}

/* CUB's calls come twice: for the size of their scratch memory, and with it. */
template <typename Call> static bool run(Call call)
{
    void *scratch = nullptr;
    size_t size = 0;
    return call(scratch, size) == cudaSuccess && cudaMalloc(&scratch, size) == cudaSuccess &&
           call(scratch, size) == cudaSuccess;
}

static bool sorts(const std::vector<uint16_t> &keys)
{
    std::vector<uint32_t> order(keys.size());
    std::iota(order.begin(), order.end(), 0);
    uint16_t *in = on_device(keys), *out = on_device(keys);
    uint32_t *order_in = on_device(order), *order_out = on_device(order);
    std::stable_sort(order.begin(), order.end(), [&](uint32_t a, uint32_t b) { return keys[a] < keys[b]; });
    return run([&](void *scratch, size_t &size) {
               return cub::DeviceRadixSort::SortPairs(scratch, size, in, out, order_in, order_out,
                                                      (int)keys.size());
           }) &&
           holds(order_out, order);
}

static bool scans(const std::vector<uint16_t> &keys)
{
    std::vector<uint32_t> sums(keys.begin(), keys.end());
    uint32_t *in = on_device(sums), *out = on_device(sums);
    std::exclusive_scan(sums.begin(), sums.end(), sums.begin(), 0U);
    return run([&](void *scratch, size_t &size) {
               return cub::DeviceScan::ExclusiveSum(scratch, size, in, out, (int)keys.size());
           }) &&
           holds(out, sums);
}

/* Whole numbers, whose sum is exact in any order. */
static bool reduces(const std::vector<uint16_t> &keys)
{
    std::vector<double> values(keys.begin(), keys.end());
    double *in = on_device(values), *out = on_device(std::vector<double>(1));
    return run([&](void *scratch, size_t &size) {
               return cub::DeviceReduce::Sum(scratch, size, in, out, (int)keys.size());
           }) &&
           holds(out, {std::accumulate(values.begin(), values.end(), 0.0)});
}

int main()
{
    std::mt19937 random(1);
    int passed = 0, failed = 0;
    /* One tile, and many. */
    for (size_t count : {1, 1000, 40009}) {
        std::vector<uint16_t> keys(count);
        std::generate(keys.begin(), keys.end(), random);
        const std::pair<const char *, bool> results[] = {
            {"sort", sorts(keys)}, {"scan", scans(keys)}, {"reduction", reduces(keys)}};
        for (auto [name, ok] : results) {
            printf("%s: CUB's %s of %zu values\n", ok ? "PASS" : "FAIL", name, count);
            ++(ok ? passed : failed);
        }
    }
    printf("%d passed, %d failed\n", passed, failed);
    return failed > 0;
}
