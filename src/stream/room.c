#include "stream/room.h"

enum {
    SMALL_ROOM = 32 << 20
};

typedef struct {
    size_t buffer, scratch, total;
} Need;

static Need need_of(const Stream *stream, const Backend *backend, const Flow *flow)
{
    Need need = {.buffer = slots_for(stream, flow, flow->count).size, .scratch = 1};
    size_t hidden = 0;
    for (const Route *route = flow->routes; route < flow->routes + flow->route_count; route++) {
        for (int i = 0; i < route->stage_count; i++) {
            const Stage *stage = route->stages[i];
            size_t scratch = stage->scratch ? stage->scratch(stage, backend) : 0;
            need.scratch = GREATER(need.scratch, scratch);
            if (stage->filters)
                hidden = backend->filter_bytes(flow->count);
        }
    }
    need.total = need.buffer + need.scratch + hidden;
    return need;
}

size_t room_bytes(const Stream *stream, const Backend *backend, const Flow *flow)
{
    return need_of(stream, backend, flow).total;
}

static void vacate(Room *room)
{
    if (!room->taken)
        return;
    room->backend->buffer_free(room->lane, &room->buffer);
    room->backend->buffer_free(room->lane, &room->scratch);
    room->backend->lane_trim(room->lane);
    budget_return(room->budget, room->taken);
    room->taken = 0;
}

/* Flows come largest first, so a room is given up only when it has grown too large for others to get in. */
static bool still_suits(const Room *room, const Backend *backend, Need need)
{
    return room->backend == backend && need.buffer <= room->buffer.size &&
           need.scratch <= room->scratch.size && need.total <= room->taken &&
           !(room->taken > need.total + need.total / 4 && budget_is_wanted(room->budget));
}

bool room_enter(Room *room, const Flow *flow, Workspace *workspace, Error *error)
{
    Need need = need_of(workspace->stream, workspace->backend, flow);
    bool too_large = need.total > room->budgets->largest;
    if (too_large) {
        if (!room->cpu_lane && !(room->cpu_lane = cpu_backend.lane_open(0, error)))
            return false;
        if (!room->cpu_algebra.lane)
            algebra_init(&room->cpu_algebra, &cpu_backend, room->cpu_lane);
        workspace->algebra = &room->cpu_algebra;
        workspace->backend = &cpu_backend;
        workspace->lane = room->cpu_lane;
        need = need_of(workspace->stream, workspace->backend, flow);
    }
    if (!still_suits(room, workspace->backend, need)) {
        vacate(room);
        room->budget = too_large ? &room->budgets->on_cpu : &room->budgets->on_device;
        budget_take(room->budget, need.total);
        room->taken = need.total;
        room->backend = workspace->backend;
        room->lane = workspace->lane;
        if (!room->backend->buffer_alloc(room->lane, need.buffer, &room->buffer, error) ||
            !room->backend->scratch_alloc(room->lane, need.scratch, &room->scratch, error))
            return false;
    }
    workspace->buffer = &room->buffer;
    workspace->scratch = room->scratch.device;
    return true;
}

void room_rest(Room *room)
{
    if (room->taken > SMALL_ROOM || (room->taken && budget_is_wanted(room->budget)))
        vacate(room);
}

void room_close(Room *room)
{
    vacate(room);
    algebra_free(&room->cpu_algebra);
    cpu_backend.lane_close(room->cpu_lane);
    room->cpu_lane = NULL;
}
