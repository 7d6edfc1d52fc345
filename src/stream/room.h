/* A worker's memory for flows that must be seen whole. It is kept from one to the next, since fresh pages
 * cost as much as reading into them, and far more when they are pinned for a GPU. */
#pragma once

#include "stream/budget.h"
#include "stream/workspace.h"

/* Start from `(Room){.budget = ...}`. */
typedef struct {
    Budget *budget;
    size_t taken;
    const Backend *backend; /* whose memory this is */
    Lane *lane, *cpu_lane;
    Buffer buffer, scratch;
    Algebra cpu_algebra;
} Room;

/* Waits for the budget, and points the workspace at enough memory for the flow. One that is over any budget
 * runs on the CPU, since a GPU is usually shared with a renderer. */
bool room_enter(Room *room, const Flow *flow, Workspace *workspace, Error *error);
/* For a task that needs none: gives it up, unless it is small and nobody waits. */
void room_rest(Room *room);
void room_close(Room *room);
