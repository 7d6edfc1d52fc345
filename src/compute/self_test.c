#include "compute/self_test.h"

#include "compute/cpu.h"

#include <string.h>

enum {
    COUNT = 1 << 16
};

/* Laid over a buffer's memory. */
typedef struct {
    uint16_t a[COUNT], b[COUNT], got[COUNT], wanted[COUNT];
} Halves;

static Combine blend_into(Halves *halves, uint16_t *out)
{
    return (Combine){.count = COUNT,
                     .terms = 2,
                     .in = {{halves->a, DTYPE_F16}, {halves->b, DTYPE_F16}},
                     .out = {out, DTYPE_F16},
                     .weight = {1.3, -0.3},
                     .tallied = true};
}

static bool compare(const Device *device, Lane *lane, const Buffer *buffer, Error *error)
{
    const Backend *backend = device->backend;
    Halves *host = (Halves *)buffer->host, *remote = (Halves *)buffer->device;
    for (unsigned i = 0; i < COUNT; i++) {
        host->a[i] = (uint16_t)i;
        host->b[i] = (uint16_t)(i * 40503);
    }
    Tally got = {0}, wanted = {0};
    Combine there = blend_into(remote, remote->got), here = blend_into(host, host->wanted);
    backend->upload(lane, buffer, 0, offsetof(Halves, got));
    backend->combine(lane, &there);
    backend->download(lane, buffer, offsetof(Halves, got), sizeof host->got);
    if (!backend->finish(lane, &got, error))
        return false;
    portable_kernels.combine(&here, 0, &wanted);
    if (memcmp(host->got, host->wanted, sizeof host->got) == 0 && memcmp(&got, &wanted, sizeof got) == 0)
        return true;
    error_set(error, ERROR_DEVICE, "%s computes other results than the reference", device->info.name);
    return false;
}

bool self_test(const Device *device, Error *error)
{
    const Backend *backend = device->backend;
    Lane *lane = backend->lane_open(device->index, error);
    if (!lane)
        return false;
    Buffer buffer = {0};
    bool ok =
        backend->buffer_alloc(lane, sizeof(Halves), &buffer, error) && compare(device, lane, &buffer, error);
    backend->buffer_free(lane, &buffer);
    backend->lane_close(lane);
    return ok;
}
