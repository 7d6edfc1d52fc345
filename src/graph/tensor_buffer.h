/* A worker's memory for tensors that must be seen whole. It is kept from one to the next, since fresh pages
 * cost as much as reading into them, and far more when they are pinned for a GPU. */
#pragma once

#include "graph/budget.h"
#include "graph/evaluator.h"

/* The memory that all workers' whole-tensor buffers share. A tensor that is too large for a GPU runs on the
 * CPU, which has a budget of its own, so that the GPU's tensors do not wait for it. */
typedef struct {
    Budget on_device, on_cpu;
    size_t largest; /* that the device can hold at all */
} TensorBufferBudgets;

/* Start from `(TensorBuffer){.budgets = ...}`. */
typedef struct {
    TensorBufferBudgets *budgets;
    Budget *budget; /* from which it has taken */
    size_t taken;
    const Backend *backend; /* whose memory this is */
    Lane *lane, *cpu_lane;
    Buffer buffer, scratch;
    Algebra cpu_algebra;
} TensorBuffer;

size_t tensor_buffer_bytes(const Program *program, const Backend *backend);

/* Waits for the budget, and points the evaluator at enough memory for the program, and perhaps at the CPU. */
bool tensor_buffer_enter(TensorBuffer *whole, const Program *program, Evaluator *evaluator, Error *error);
/* For a unit that needs none: gives it up, unless it is small and nobody waits. */
void tensor_buffer_rest(TensorBuffer *whole);
void tensor_buffer_close(TensorBuffer *whole);
