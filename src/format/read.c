/* Reads the bytes of an open file and of its tensors. A PyTorch view, whose elements do not follow each other
 * in the file, is read as if they did. */
#include "base/file.h"
#include "base/memory.h"
#include "format/internal.h"
#include "format/torch/checksums.h"

#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

bool tensor_file_read(const TensorFile *file, uint64_t offset, void *data, size_t size, Error *error)
{
    if (!file_read_at(file->fd, file->path, offset, data, size, error))
        return false;
    if (file->checksums)
        checksums_note(file->checksums, offset, data, size);
    return true;
}

/* A read costs about as much as copying a page, so gaps below that are read along. */
enum {
    CHEAP_BYTES = 4096,
    BUFFER_BYTES = 256 << 10,
    MAX_WASTE = 8,
    TILES = 3,
    TILE_BYTES = 8 << 20,
    FEW_ELEMENTS = 2048
};

typedef struct {
    const TensorFile *file;
    const Tensor *tensor;
    size_t size;              /* of an element */
    uint64_t steps[MAX_RANK]; /* the strides of the output */
    char *buffer;
    Error *error;
} StridedReader;

/* A range of each axis. */
typedef struct {
    uint64_t start, extents[MAX_RANK];
    char *out;
} Box;

/* NOLINTNEXTLINE(misc-no-recursion): once for each axis */
static void gather(const StridedReader *reader, const Box *box, unsigned axis, const char *from, char *to)
{
    size_t from_step = reader->tensor->strides[axis] * reader->size,
           to_step = reader->steps[axis] * reader->size;
    for (uint64_t i = 0; i < box->extents[axis]; i++) {
        if (axis + 1 < reader->tensor->rank)
            gather(reader, box, axis + 1, from + i * from_step, to + i * to_step);
        else
            memcpy(to + i * to_step, from + i * from_step, reader->size);
    }
}

/* Halves the box along its longest reach until it is dense enough for one read. */
/* NOLINTNEXTLINE(misc-no-recursion): each level halves an axis */
static bool read_box(const StridedReader *reader, Box box)
{
    const Tensor *tensor = reader->tensor;
    uint64_t span = 1, wanted = 1, longest = 0;
    unsigned widest = 0;
    for (unsigned axis = 0; axis < tensor->rank; axis++) {
        uint64_t reach = (box.extents[axis] - 1) * tensor->strides[axis];
        span += reach;
        wanted *= box.extents[axis];
        widest = reach > longest ? axis : widest;
        longest = MAX(longest, reach);
    }
    uint64_t bytes = span * reader->size;
    if (bytes <= CHEAP_BYTES || (bytes <= BUFFER_BYTES && span <= MAX_WASTE * wanted)) {
        if (!tensor_file_read(reader->file, tensor->offset + box.start * reader->size, reader->buffer, bytes,
                              reader->error))
            return false;
        gather(reader, &box, 0, reader->buffer, box.out);
        return true;
    }
    Box rest = box;
    box.extents[widest] /= 2;
    rest.extents[widest] -= box.extents[widest];
    rest.start += box.extents[widest] * tensor->strides[widest];
    rest.out += box.extents[widest] * reader->steps[widest] * reader->size;
    return read_box(reader, box) && read_box(reader, rest);
}

/* The largest box that starts at element `first`, and how many elements it has. */
static uint64_t next_box(const StridedReader *reader, uint64_t first, uint64_t count, Box *box)
{
    const Tensor *tensor = reader->tensor;
    uint64_t taken = 0;
    for (unsigned axis = 0; axis < tensor->rank; axis++) {
        assert(reader->steps[axis] > 0); /* an empty tensor is never read */
        uint64_t step = reader->steps[axis], index = first / step % tensor->shape[axis];
        box->start += index * tensor->strides[axis];
        box->extents[axis] = taken ? tensor->shape[axis] : 1;
        if (!taken && first % step == 0 && count >= step) {
            box->extents[axis] = MIN(count / step, tensor->shape[axis] - index);
            taken = box->extents[axis] * step;
        }
    }
    return taken;
}

static bool read_range(const TensorFile *file, const Tensor *tensor, uint64_t first, size_t count, void *out,
                       Error *error)
{
    StridedReader reader = {file, tensor, dtype_size(tensor->dtype),
                            .buffer = must_have(malloc(BUFFER_BYTES)), .error = error};
    uint64_t step = 1;
    for (unsigned axis = tensor->rank; axis-- > 0; step *= tensor->shape[axis])
        reader.steps[axis] = step;
    bool ok = true;
    for (size_t done = 0; ok && done < count;) {
        Box box = {.out = (char *)out + done * reader.size};
        done += next_box(&reader, first + done, count - done, &box);
        ok = read_box(&reader, box);
    }
    free(reader.buffer);
    return ok;
}

/* A few rows of a transposed matrix cost a read for each column, and so do many. So many are read at once,
 * and kept for the chunks that follow. */
typedef struct {
    const Tensor *tensor;
    uint64_t first, count, last_use;
    char *bytes;
} CachedTile;

struct TileCache {
    pthread_mutex_t lock;
    CachedTile tiles[TILES];
    uint64_t uses;
};

struct TileCache *tile_cache_new(void)
{
    struct TileCache *cache = xcalloc(1, sizeof *cache);
    pthread_mutex_init(&cache->lock, NULL);
    return cache;
}

void tile_cache_free(struct TileCache *cache)
{
    for (int i = 0; i < TILES; i++)
        free(cache->tiles[i].bytes);
    free(cache);
}

/* Reads the tile that holds the element, unless it is cached, in place of the least recently used one. */
static const CachedTile *find_tile(const TensorFile *file, const Tensor *tensor, uint64_t element,
                                   Error *error)
{
    uint64_t length = TILE_BYTES / dtype_size(tensor->dtype), row = tensor->elements / tensor->shape[0];
    length -= row <= length ? length % row : 0;
    CachedTile wanted = {.tensor = tensor, .first = element - element % length}, *tile = file->tiles->tiles;
    for (CachedTile *other = tile; other < file->tiles->tiles + TILES; other++) {
        if (other->tensor == tensor && other->first == wanted.first) {
            other->last_use = ++file->tiles->uses;
            return other;
        }
        tile = other->last_use < tile->last_use ? other : tile;
    }
    tile->tensor = NULL;
    wanted.count = MIN(length, tensor->elements - wanted.first);
    wanted.last_use = ++file->tiles->uses;
    wanted.bytes = tile->bytes = tile->bytes ? tile->bytes : malloc(TILE_BYTES);
    if (!(tile->bytes ? read_range(file, tensor, wanted.first, wanted.count, tile->bytes, error)
                      : fail_memory(error)))
        return NULL;
    *tile = wanted;
    return tile;
}

static bool strided_read(const TensorFile *file, const Tensor *tensor, uint64_t first, size_t count,
                         void *out, Error *error)
{
    size_t size = dtype_size(tensor->dtype);
    bool rows_interleave = tensor->strides[0] < tensor->elements / tensor->shape[0];
    if (!rows_interleave || count < FEW_ELEMENTS)
        return read_range(file, tensor, first, count, out, error);
    pthread_mutex_lock(&file->tiles->lock);
    for (const CachedTile *tile; count && (tile = find_tile(file, tensor, first, error));) {
        size_t length = MIN(count, tile->first + tile->count - first);
        out = mempcpy(out, tile->bytes + (first - tile->first) * size, length * size);
        first += length;
        count -= length;
    }
    pthread_mutex_unlock(&file->tiles->lock);
    return count == 0;
}

static const TensorFile *holder_of(const TensorFile *file, const Tensor *tensor)
{
    return tensor->shard ? tensor->shard : file;
}

bool tensor_read(const TensorFile *file, const Tensor *tensor, uint64_t offset, void *data, size_t size,
                 Error *error)
{
    if (file->compute)
        return file->compute(tensor, offset, data, size, error);
    if (tensor->packing)
        return file->decode(tensor, offset, data, size, error);
    file = holder_of(file, tensor);
    if (!tensor->strides)
        return tensor_file_read(file, tensor->offset + offset, data, size, error);
    size_t element = dtype_size(tensor->dtype);
    assert(offset % element == 0 && size % element == 0);
    return strided_read(file, tensor, offset / element, size / element, data, error);
}

bool tensor_file_is_cold(const TensorFile *file, const Tensor *tensor)
{
    char byte;
    return preadv2(holder_of(file, tensor)->fd, &(struct iovec){&byte, 1}, 1, (off_t)tensor->offset,
                   RWF_NOWAIT) < 0;
}

void tensor_file_prefetch(const TensorFile *file, const Tensor *tensor, uint64_t size)
{
    posix_fadvise(holder_of(file, tensor)->fd, (off_t)tensor->offset, (off_t)MIN(size, tensor->bytes),
                  POSIX_FADV_WILLNEED);
}

bool tensor_file_read_number(const TensorFile *file, const Tensor *tensor, double *value, Error *error)
{
    uint64_t bits = 0;
    if (tensor->elements != 1)
        return fail(error, "the shape is %s, where one number belongs", tensor_shape_label(tensor).text);
    return tensor_read(file, tensor, 0, &bits, tensor->bytes, error) &&
           (dtype_decode(tensor->dtype, bits, value) ||
            fail(error, "%s cannot be read as a number", dtype_name(tensor->dtype)));
}
