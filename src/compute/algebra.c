#include "compute/algebra.h"

bool algebra_open(Algebra *algebra, const Device *device)
{
    const Backend *backend = device->backend;
    *algebra = (Algebra){.backend = backend};
    algebra->lane = backend->lane_open(device->index, &algebra->error);
    algebra->failed = !algebra->lane || !backend->buffer_alloc(algebra->lane, backend->chunk_bytes,
                                                               &algebra->staging, &algebra->error);
    return !algebra->failed;
}

static void free_from(Algebra *algebra, int first)
{
    for (int i = first; i < MAX_MATRICES; i++)
        algebra->backend->buffer_free(algebra->lane, &algebra->buffers[i]);
}

void algebra_close(Algebra *algebra)
{
    if (!algebra->lane)
        return;
    free_from(algebra, 0);
    algebra->backend->buffer_free(algebra->lane, &algebra->staging);
    algebra->backend->lane_close(algebra->lane);
    algebra->lane = NULL;
}

static void wait_for_steps(Algebra *algebra)
{
    algebra->failed =
        algebra->failed || !algebra->backend->finish(algebra->lane, &(Tally){0}, &algebra->error);
}

void algebra_reset(Algebra *algebra)
{
    algebra->failed &= !algebra->too_large;
    algebra->too_large = false;
    algebra->count = 0;
    algebra->bytes = 0;
    wait_for_steps(algebra);
    size_t kept = 0;
    for (int i = 0; i < MAX_MATRICES; i++)
        kept += algebra->buffers[i].size;
    if (kept > ALGEBRA_LIMIT / 8)
        free_from(algebra, 0);
}

Matrix matrix_new(Algebra *algebra, size_t rows, size_t columns)
{
    Matrix matrix = {.rows = rows, .columns = columns, .stride = columns};
    if (algebra->failed)
        return matrix;
    /* The limit also keeps every dimension within the 32 bits that BLAS takes. */
    if (algebra->count == MAX_MATRICES ||
        rows > (ALGEBRA_LIMIT - algebra->bytes) / sizeof(double) / columns) {
        algebra->failed = algebra->too_large = true;
        return matrix;
    }
    size_t size = rows * columns * sizeof(double);
    Buffer *buffer = &algebra->buffers[algebra->count++];
    algebra->bytes += size;
    if (buffer->size < size) {
        algebra->backend->buffer_free(algebra->lane, buffer);
        algebra->failed = !algebra->backend->buffer_alloc(algebra->lane, size, buffer, &algebra->error);
    }
    matrix.buffer = buffer;
    return matrix;
}

static double *on_device(Matrix matrix)
{
    return (double *)matrix.buffer->device + matrix.offset;
}

void matrix_read(Algebra *algebra, Matrix into, const TensorFile *file, const Tensor *tensor, uint64_t first)
{
    const Buffer *staging = &algebra->staging;
    size_t size = dtype_size(tensor->dtype), total = into.rows * into.columns;
    for (size_t done = 0, count; !algebra->failed && done < total; done += count) {
        count = LESSER(total - done, staging->size / size);
        algebra->failed =
            !tensor_read(file, tensor, (first + done) * size, staging->host, count * size, &algebra->error);
        if (algebra->failed)
            return;
        algebra->backend->upload(algebra->lane, staging, 0, count * size);
        algebra->backend->combine(algebra->lane, &(Combine){.count = count,
                                                            .terms = 1,
                                                            .in = {{staging->device, tensor->dtype}},
                                                            .out = {on_device(into) + done, DTYPE_F64},
                                                            .weight = {1}});
        wait_for_steps(algebra);
    }
}

Matrix matrix_transposed(Matrix matrix)
{
    return (Matrix){matrix.columns, matrix.rows,        matrix.offset,
                    matrix.stride,  !matrix.transposed, matrix.buffer};
}

Matrix matrix_rows(Matrix matrix, size_t first, size_t count)
{
    matrix.offset += matrix.transposed ? first : first * matrix.stride;
    matrix.rows = count;
    return matrix;
}

Matrix matrix_reshaped(Matrix matrix, size_t rows, size_t columns)
{
    return (Matrix){rows, columns, matrix.offset, columns, false, matrix.buffer};
}

void matrix_multiply_into(Algebra *algebra, Matrix out, Matrix a, Matrix b)
{
    if (algebra->failed)
        return;
    Product step = {a.rows,
                    b.columns,
                    a.columns,
                    {on_device(a), a.stride, a.transposed},
                    {on_device(b), b.stride, b.transposed},
                    {on_device(out), DTYPE_F64},
                    false};
    algebra->failed = !algebra->backend->multiply(algebra->lane, &step, &algebra->error);
}

Matrix matrix_multiply(Algebra *algebra, Matrix a, Matrix b)
{
    Matrix out = matrix_new(algebra, a.rows, b.columns);
    matrix_multiply_into(algebra, out, a, b);
    return out;
}

double *matrix_fetch(Algebra *algebra, Matrix matrix)
{
    if (algebra->failed)
        return NULL;
    algebra->backend->download(algebra->lane, matrix.buffer, matrix.offset * sizeof(double),
                               matrix.rows * matrix.columns * sizeof(double));
    wait_for_steps(algebra);
    return algebra->failed ? NULL : (double *)matrix.buffer->host + matrix.offset;
}

void matrix_send(Algebra *algebra, Matrix matrix)
{
    if (!algebra->failed)
        algebra->backend->upload(algebra->lane, matrix.buffer, matrix.offset * sizeof(double),
                                 matrix.rows * matrix.columns * sizeof(double));
}
