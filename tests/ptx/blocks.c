/* Runs a launch block by block. Where threads wait for each other, each is a fibre that runs until it waits.
 */
#include "runtime.h"

#include <sys/mman.h>
#include <ucontext.h>

enum {
    WARP = 32,
    STACK_BYTES = 256 << 10
};

typedef enum {
    FIBRE_READY,
    FIBRE_AT_BARRIER,
    FIBRE_IN_WARP,
    FIBRE_DONE
} FibreState;

typedef struct {
    Thread thread; /* first, since the kernel hands it back */
    ucontext_t context;
    FibreState state;
    uint32_t mask; /* the lanes that it waits for; afterwards, those that came */
    uint64_t value, received[WARP];
} Fibre;

static _Thread_local struct {
    const Kernel *kernel;
    Fibre *fibres, *current;
    unsigned count;
    ucontext_t scheduler;
} block;

static Fibre *wait_as(Thread *thread, FibreState state, uint64_t value)
{
    Fibre *fibre = (Fibre *)thread;
    fibre->state = state;
    fibre->value = value;
    swapcontext(&fibre->context, &block.scheduler);
    return fibre;
}

unsigned block_count(Thread *thread, bool vote)
{
    return (unsigned)wait_as(thread, FIBRE_AT_BARRIER, vote)->value;
}

void warp_exchange(Thread *thread, uint32_t mask, uint64_t value)
{
    if (!(mask >> thread->index % WARP & 1))
        runtime_abort("thread %u is missing from its own mask, %08x", thread->index, mask);
    ((Fibre *)thread)->mask = mask;
    wait_as(thread, FIBRE_IN_WARP, value);
}

/* A lane that takes no part has no defined value, and gives poison. */
uint32_t warp_read(Thread *thread, uint32_t mask, uint32_t value, int lane)
{
    warp_exchange(thread, mask, value);
    const Fibre *fibre = (Fibre *)thread;
    return lane < 0                  ? value
           : fibre->mask >> lane & 1 ? (uint32_t)fibre->received[lane]
                                     : POISON * 0x01010101U;
}

uint32_t warp_match(Thread *thread, uint32_t mask, uint64_t value, uint64_t wanted)
{
    warp_exchange(thread, mask, value);
    const Fibre *fibre = (Fibre *)thread;
    uint32_t lanes = 0;
    for (int lane = 0; lane < WARP; lane++)
        lanes |= (uint32_t)(fibre->received[lane] == wanted) << lane;
    return lanes & fibre->mask;
}

int shuffle_source(const Thread *thread, Shuffle kind, uint32_t operand, uint32_t segments)
{
    int own = (int)(thread->index % WARP), given = (int)(operand % WARP),
        segment = (int)(segments >> 8) % WARP;
    int first = own & segment, bound = first | ((int)(segments % WARP) & ~segment);
    int lane = kind == SHUFFLE_UP     ? own - given
               : kind == SHUFFLE_DOWN ? own + given
               : kind == SHUFFLE_BFLY ? own ^ given
                                      : first | (given & ~segment);
    return (kind == SHUFFLE_UP ? lane >= bound : lane <= bound) ? lane : -1;
}

/* Lets a fibre's group go on if all of it has come. Lanes that have ended are not waited for. */
static bool release_group(const Fibre *member)
{
    unsigned first = member->thread.index / WARP * WARP, lanes = MIN(block.count - first, WARP);
    Fibre *warp = block.fibres + first;
    uint32_t came = 0;
    uint64_t values[WARP] = {0};
    for (unsigned lane = 0; lane < lanes; lane++) {
        if (!(member->mask >> lane & 1) || warp[lane].state == FIBRE_DONE)
            continue;
        if (warp[lane].state != FIBRE_IN_WARP || warp[lane].mask != member->mask)
            return false;
        came |= 1U << lane;
        values[lane] = warp[lane].value;
    }
    for (unsigned lane = 0; lane < lanes; lane++) {
        if (came >> lane & 1) {
            memcpy(warp[lane].received, values, sizeof values);
            warp[lane].mask = came;
            warp[lane].state = FIBRE_READY;
        }
    }
    return true;
}

/* When no fibre is ready. False once all have ended. */
static bool release_waiting(void)
{
    unsigned released = 0, in_warps = 0, at_barrier = 0, votes = 0;
    for (const Fibre *fibre = block.fibres; fibre < block.fibres + block.count; fibre++) {
        released += fibre->state == FIBRE_IN_WARP && release_group(fibre);
        in_warps += fibre->state == FIBRE_IN_WARP;
        at_barrier += fibre->state == FIBRE_AT_BARRIER;
        votes += fibre->state == FIBRE_AT_BARRIER && fibre->value;
    }
    if (released)
        return true;
    if (in_warps)
        runtime_abort("a deadlock: %u threads wait for their warps, and %u at a barrier", in_warps,
                      at_barrier);
    for (Fibre *fibre = block.fibres; fibre < block.fibres + block.count; fibre++) {
        if (fibre->state == FIBRE_AT_BARRIER) {
            fibre->state = FIBRE_READY;
            fibre->value = votes;
        }
    }
    return at_barrier > 0;
}

static void place(uint32_t index, const uint32_t sizes[3], uint32_t coordinates[3])
{
    coordinates[0] = index % sizes[0];
    coordinates[1] = index / sizes[0] % sizes[1];
    coordinates[2] = index / sizes[0] / sizes[1];
}

static void fibre_main(void)
{
    Fibre *fibre = block.current;
    block.kernel->run(&fibre->thread);
    fibre->state = FIBRE_DONE;
}

static void start_fibre(const Thread *like, uint32_t index, char *stack)
{
    Fibre *fibre = &block.fibres[index];
    fibre->thread = *like;
    fibre->thread.index = index;
    place(index, like->ntid, fibre->thread.tid);
    fibre->state = FIBRE_READY;
    getcontext(&fibre->context);
    fibre->context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
    fibre->context.uc_link = &block.scheduler;
    makecontext(&fibre->context, fibre_main, 0);
}

static void resume(Fibre *fibre)
{
    block.current = fibre;
    if (fibre->state == FIBRE_READY)
        swapcontext(&block.scheduler, &fibre->context);
}

static void run_fibres(const Thread *like, char *stacks)
{
    for (uint32_t i = 0; i < block.count; i++)
        start_fibre(like, i, stacks + (size_t)i * STACK_BYTES);
    do {
        Permutation order = choose_order(block.count);
        for (uint32_t i = 0; i < block.count; i++)
            resume(&block.fibres[permuted(order, i)]);
    } while (release_waiting());
}

static void run_in_turn(Thread *thread)
{
    Permutation order = choose_order(block.count);
    for (uint32_t i = 0; i < block.count; i++) {
        thread->index = (uint32_t)permuted(order, i);
        place(thread->index, thread->ntid, thread->tid);
        block.kernel->run(thread);
    }
}

void launch_run(void *argument)
{
    Launch *launch = argument;
    const Kernel *kernel = block.kernel = launch->kernel;
    block.count = launch->block.x * launch->block.y * launch->block.z;
    size_t fibres_size = kernel->synchronises ? block.count * (STACK_BYTES + sizeof(Fibre)) : 0;
    char *stacks = fibres_size ? mmap(NULL, fibres_size, PROT_READ | PROT_WRITE,
                                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
                               : NULL;
    char *shared = malloc(launch->shared_size + 1);
    if (stacks == MAP_FAILED || !shared)
        runtime_abort("the host has no memory for a block");
    block.fibres = stacks ? (Fibre *)(stacks + (size_t)block.count * STACK_BYTES) : NULL;

    Thread thread = {.ntid = {launch->block.x, launch->block.y, launch->block.z},
                     .nctaid = {launch->grid.x, launch->grid.y, launch->grid.z},
                     .spaces = {[SPACE_PARAM] = {launch->parameters, launch->parameters_size, NULL},
                                [SPACE_SHARED] = {shared, launch->shared_size, NULL}}};
    uint32_t blocks = launch->grid.x * launch->grid.y * launch->grid.z;
    Permutation order = kernel->polls ? (Permutation){blocks, 0, 1} : choose_order(blocks);
    running_kernel = kernel->name;
    for (uint32_t i = 0; i < blocks; i++) {
        place((uint32_t)permuted(order, i), thread.nctaid, thread.ctaid);
        memset(shared, POISON, launch->shared_size);
        if (stacks)
            run_fibres(&thread, stacks);
        else
            run_in_turn(&thread);
    }
    running_kernel = NULL;
    free(shared);
    if (stacks)
        munmap(stacks, fibres_size);
}
