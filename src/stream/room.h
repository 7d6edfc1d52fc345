/* A worker's memory for flows that must be seen whole. It is kept from one to the next, since fresh pages
 * cost as much as reading into them, and far more when they are pinned for a GPU. */
#pragma once

#include "stream/budget.h"
#include "stream/workspace.h"

/* The memory that all rooms share. A flow that is too large for a GPU runs on the CPU, which has a budget of
 * its own, so that the GPU's flows do not wait for it. */
typedef struct {
    Budget on_device, on_cpu;
    size_t largest; /* that the device can hold at all */
} RoomBudgets;

/* Start from `(Room){.budgets = ...}`. */
typedef struct {
    RoomBudgets *budgets;
    Budget *budget; /* from which it has taken */
    size_t taken;
    const Backend *backend; /* whose memory this is */
    Lane *lane, *cpu_lane;
    Buffer buffer, scratch;
    Algebra cpu_algebra;
} Room;

size_t room_bytes(const Stream *stream, const Backend *backend, const Flow *flow);

/* Waits for the budget, and points the workspace at enough memory for the flow, and perhaps at the CPU. */
bool room_enter(Room *room, const Flow *flow, Workspace *workspace, Error *error);
/* For a task that needs none: gives it up, unless it is small and nobody waits. */
void room_rest(Room *room);
void room_close(Room *room);
