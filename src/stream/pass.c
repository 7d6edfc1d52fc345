#include "stream/pass.h"

#include "compute/cpu.h"
#include "compute/crew.h"
#include "compute/reduce.h"

#include <stdlib.h>

enum {
    SLICE_ELEMENTS = 4 << 20,
    SAMPLE_PIECE = 8192
};

/* A piece of a reading for one worker. Pieces are added up in order, whoever summed them. */
typedef struct {
    Reading *reading;
    size_t leader;            /* the reading's first slice */
    atomic_size_t unfinished; /* in the leader: how many of the reading's are left */
    Distances distances;
    Moments moments;
} Slice;

typedef struct {
    int inputs;
    const Device *device;
    Progress *progress;
    Slice *slices;
    size_t count;
    atomic_size_t next;
} Pass;

static size_t slices_in(const Reading *reading)
{
    return reading->done ? 0 : GREATER((reading->count + SLICE_ELEMENTS - 1) / SLICE_ELEMENTS, 1);
}

static size_t chunk_elements(const Pass *pass)
{
    return pass->device->backend->chunk_bytes / sizeof(uint16_t);
}

static bool sum_chunk(const Pass *pass, Lane *lane, const Buffer *buffer, Slice *slice, uint64_t first,
                      size_t count, Error *error)
{
    const Backend *backend = pass->device->backend;
    Reduce step = {.count = count, .inputs = pass->inputs};
    size_t slot = 0;
    for (int k = 0; k < pass->inputs; k++) {
        const Source *source = &slice->reading->sources[k];
        size_t size = count * dtype_size(source->dtype), offset = source_stagger(source, first, slot);
        if (!source->read(source, first, count, buffer->host + offset, error))
            return false;
        backend->upload(lane, buffer, offset, size);
        step.in[k] = (View){buffer->device + offset, source->dtype};
        slot += (size / SOURCE_STAGGER + 2) * SOURCE_STAGGER;
    }
    pass->progress->done += count;
    return pass->inputs == 1 ? backend->describe(lane, &step, &slice->moments, error)
                             : backend->compare(lane, &step, &slice->distances, error);
}

static void finish_slice(const Pass *pass, const Slice *slice)
{
    Reading *reading = slice->reading;
    Slice *leader = &pass->slices[slice->leader];
    if (--leader->unfinished)
        return;
    for (const Slice *part = leader; part < leader + slices_in(reading); part++) {
        if (pass->inputs == 1)
            moments_add(&reading->sums.moments, &part->moments);
        else
            distances_add(&reading->sums.distances, &part->distances);
    }
    reading->done = true;
}

static bool sum_slices(Pass *pass, const Crew *crew, Lane *lane, const Buffer *buffer, Error *error)
{
    for (size_t i; !crew->failed && (i = pass->next++) < pass->count;) {
        Slice *slice = &pass->slices[i];
        uint64_t first = (i - slice->leader) * SLICE_ELEMENTS,
                 end = LESSER(first + SLICE_ELEMENTS, slice->reading->count);
        for (size_t count; first < end; first += count) {
            count = LESSER(end - first, chunk_elements(pass));
            if (!progress_check(pass->progress, error) ||
                !sum_chunk(pass, lane, buffer, slice, first, count, error))
                return false;
        }
        finish_slice(pass, slice);
    }
    return true;
}

static bool work(void *context, Crew *crew, Lane *lane, Error *error)
{
    Pass *pass = context;
    const Backend *backend = pass->device->backend;
    Buffer buffer = {0};
    size_t size = (size_t)pass->inputs * (chunk_elements(pass) * sizeof(double) + (size_t)2 * SOURCE_STAGGER);
    bool ok =
        backend->buffer_alloc(lane, size, &buffer, error) && sum_slices(pass, crew, lane, &buffer, error);
    backend->buffer_free(lane, &buffer);
    return ok;
}

bool pass_read(Reading *readings, size_t count, int inputs, const Device *device, unsigned threads,
               Progress *progress, Error *error)
{
    Pass pass = {.inputs = inputs, .device = device, .progress = progress};
    size_t slices = 0;
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        slices += slices_in(&readings[i]);
        total += readings[i].done ? 0 : readings[i].count;
    }
    if (!(pass.slices = calloc(slices + 1, sizeof(Slice))))
        return fail_memory(error);
    for (size_t i = 0; i < count; i++)
        for (size_t leader = pass.count, parts = slices_in(&readings[i]); pass.count < leader + parts;)
            pass.slices[pass.count++] =
                (Slice){.reading = &readings[i], .leader = leader, .unfinished = parts};
    progress->done = 0;
    progress->total = total;
    if (threads == 0)
        threads = device_default_workers(device);
    bool ok = crew_run(device, (unsigned)LESSER(threads, slices), work, &pass, error);
    free(pass.slices);
    return ok;
}

bool pass_sample(const Source *source, uint64_t count, size_t runs, size_t length, float *out, Error *error)
{
    double raw[SAMPLE_PIECE];
    const CpuKernels *kernels = cpu_fastest_kernels();
    for (size_t run = 0; run < runs; run++) {
        uint64_t first = run * (count / runs) + (count / runs - length) / 2;
        for (size_t done = 0, piece; done < length; done += piece, out += piece) {
            piece = LESSER(length - done, SAMPLE_PIECE);
            if (!source->read(source, first + done, piece, raw, error))
                return false;
            kernels->combine(&(Combine){.count = piece,
                                        .terms = 1,
                                        .in = {{raw, source->dtype}},
                                        .out = {out, DTYPE_F32},
                                        .weight = {1}},
                             0, &(Tally){0});
        }
    }
    return true;
}
