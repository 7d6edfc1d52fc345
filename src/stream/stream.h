/* What an operation asks to have written, as data: flows from sources, through stages, into sinks. */
#pragma once

#include "compute/work.h"
#include "format/output.h"
#include "format/safetensors.h"
#include "stream/source.h"
#include "stream/stage.h"

enum {
    MAX_SOURCES = 4,
    MAX_STAGES = 4,
    WHOLE_FLOWS_BUDGET = 1340 << 20
};

/* One output file. */
typedef struct {
    const char *path;
    const char *label; /* its value in a sweep; NULL outside one */
    cJSON *metadata;
    cJSON *essential; /* more metadata, which a broad --drop-meta does not reach */
    bool is_lora;
    bool sealed; /* its header holds its own hashes */
    Tensor *tensors;
    size_t count;
    Layout layout;  /* set when the plan is complete */
    Output output;  /* open while the job runs */
    Tally *tallies; /* this and the next have one per tensor, and are filled in by the write */
    Effect *effects;
    struct Analysis *analysis; /* its own; may be NULL */
} Sink;

/* A flow's way into one tensor of one sink. With no stages the first source's bits are copied. */
typedef struct {
    size_t sink, tensor;
    Window window; /* where in that tensor the flow lands */
    const Stage *stages[MAX_STAGES];
    int stage_count;
    int source_shift[MAX_SOURCES]; /* from the sources that the stages mean to the flow's, once flows are
                                      fused */
} Route;

/* A run of elements, usually a whole tensor. Its sources are read once however many routes it has. */
typedef struct {
    uint64_t count;
    Source sources[MAX_SOURCES];
    int source_count;
    Route *routes;
    size_t route_count;
    uint64_t row_length; /* if not 0, every chunk is whole rows of this many elements */
    bool moved_to_cpu;   /* by the write, since it was too large for the GPU */
} Flow;

/* A zeroed Stream is empty. */
typedef struct {
    Sink *sinks;
    size_t sink_count;
    Flow *flows;
    size_t flow_count;
    size_t memory_budget; /* for all workers' buffers; 0 for the default */
    Arena arena;          /* for routes, stages and names */
} Stream;

/* Takes over the metadata, which may be NULL from a failed allocation. */
bool stream_add_sink(Stream *stream, const char *path, cJSON *metadata, Error *error);

/* Adds a tensor shaped like `like`, and points the route at its start. */
bool stream_add_tensor(Stream *stream, size_t sink, const char *name, const Tensor *like, Dtype dtype,
                       Route *route, Error *error);

/* Copies the flow and its routes. An empty flow is dropped. */
bool stream_add_flow(Stream *stream, const Flow *flow, Error *error);

/* A flow that copies bits, or casts if the route's tensor has another dtype. */
bool stream_add_copy(Stream *stream, Source source, uint64_t count, Route route, Error *error);

const Tensor *stream_target(const Stream *stream, const Route *route);
size_t stream_unit_size(const Stream *stream, const Route *route);

/* The file offset of a flow's element on a route. Cuts `count` down to the elements that follow it directly.
 */
uint64_t stream_locate(const Stream *stream, const Route *route, uint64_t index, size_t *count);

/* Adds what the stages will have to do. */
void stream_estimate(const Stream *stream, Work *work);
void stream_estimate_flow(const Stream *stream, const Flow *flow, Work *work);

uint64_t stream_output_bytes(const Stream *stream);
void stream_free(Stream *stream);
