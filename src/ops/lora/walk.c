#include "ops/lora/walk.h"

#include <stdlib.h>

void layer_walk(Algebra *algebra, const Layer *layer, const Source *base, AxisSums *sums,
                void (*visit)(void *context, Algebra *algebra, const Tile *tile), void *context)
{
    size_t step = layer_tile_rows(layer);
    for (uint64_t first = 0; first < layer->rows && !algebra->failed; first += step) {
        Mark mark = algebra->top;
        Tile tile = {first, {.rows = LESSER(step, layer->rows - first), .columns = layer->columns}, sums};
        if (base->read) {
            tile.base = matrix_new(algebra, base->dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32, tile.base.rows,
                                   layer->columns);
            matrix_read(algebra, tile.base, base, first * layer->columns, 1);
        }
        visit(context, algebra, &tile);
        algebra->top = mark;
    }
}

typedef struct {
    const Layer *layer;
    Dtype dtype;
    void (*visit)(void *context, Algebra *algebra, const Tile *tile, Matrix change);
    void *context;
} Walker;

static void visit_to_survey(void *context, Algebra *algebra, const Tile *tile)
{
    layer_survey(algebra, ((const Walker *)context)->layer, tile);
}

static void visit_to_form(void *context, Algebra *algebra, const Tile *tile)
{
    const Walker *walker = context;
    Matrix change = matrix_new(algebra, walker->dtype, tile->base.rows, tile->base.columns);
    layer_form(algebra, walker->layer, tile, change);
    walker->visit(walker->context, algebra, tile, change);
}

void layer_walk_changes(Algebra *algebra, const Layer *layer, const Source *base, Dtype dtype,
                        void (*visit)(void *context, Algebra *algebra, const Tile *tile, Matrix change),
                        void *context)
{
    Walker walker = {layer, dtype, visit, context};
    AxisSums *sums = calloc(layer_sum_count(layer) + 1, sizeof *sums);
    if (!sums) {
        algebra_fail(algebra, "out of memory");
        return;
    }
    if (layer_sum_count(layer))
        layer_walk(algebra, layer, base, sums, visit_to_survey, &walker);
    layer_walk(algebra, layer, base, sums, visit_to_form, &walker);
    free(sums);
}
