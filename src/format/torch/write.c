/* Writes only what torch.load(weights_only=True) and the web UIs' own checks accept: protocol 2, and no entry
 * but the pickle, the storages and the version. */
#include "base/memory.h"
#include "base/memory_file.h"
#include "format/torch/checksums.h"
#include "format/torch/internal.h"
#include "format/torch/torch.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FOLDER "archive/"
#define VERSION_TEXT "3\n"

static void put_text(FILE *out, const char *text)
{
    static const char nul[] = "\xC0\x80"; /* as the readers hold it */
    uint32_t length = (uint32_t)strlen(text);
    for (const char *found = text; (found = strstr(found, nul)); found++)
        length--;
    fputc(OP_BINUNICODE, out);
    fwrite(&length, sizeof length, 1, out);
    for (const char *found; (found = strstr(text, nul)); text = found + strlen(nul))
        fprintf(out, "%.*s%c", (int)(found - text), text, '\0');
    fputs(text, out);
}

static void put_integer(FILE *out, uint64_t value)
{
    bool wide = value > INT32_MAX;
    if (wide)
        fprintf(out, "%c%c", OP_LONG1, (int)sizeof value);
    else
        fputc(value > UINT8_MAX ? OP_BININT : OP_BININT1, out);
    fwrite(&value, wide ? sizeof value : value > UINT8_MAX ? sizeof(int32_t) : 1, 1, out);
}

static void put_integers(FILE *out, const uint64_t *values, unsigned count)
{
    fputc(OP_MARK, out);
    for (unsigned i = 0; i < count; i++)
        put_integer(out, values[i]);
    fputc(OP_TUPLE, out);
}

static void put_global(FILE *out, const char *name)
{
    const char *dot = strrchr(name, '.');
    fprintf(out, "%c%.*s\n%s\n", OP_GLOBAL, (int)(dot - name), name, dot + 1);
}

static void put_ordered_dict(FILE *out)
{
    put_global(out, ORDERED_DICT);
    fprintf(out, "%c%c", OP_EMPTY_TUPLE, OP_REDUCE);
}

static void put_tensor(FILE *out, const Tensor *tensor, const char *key)
{
    bool recent = torch_dtype_is_recent(tensor->dtype);
    put_global(out, recent ? REBUILD_PREFIX "tensor_v3" : REBUILD_PREFIX "tensor_v2");
    fprintf(out, "%c%c", OP_MARK, OP_MARK);
    put_text(out, "storage");
    put_global(out, recent ? UNTYPED_STORAGE : torch_dtype_global(tensor->dtype));
    put_text(out, key);
    put_text(out, "cpu");
    put_integer(out, recent ? tensor->bytes : tensor->elements);
    fprintf(out, "%c%c", OP_TUPLE, OP_BINPERSID);
    put_integer(out, 0);

    uint64_t strides[MAX_RANK], stride = 1;
    for (unsigned axis = tensor->rank; axis-- > 0; stride *= MAX(tensor->shape[axis], 1))
        strides[axis] = stride;
    put_integers(out, tensor->shape, tensor->rank);
    put_integers(out, strides, tensor->rank);
    fputc(OP_NEWFALSE, out);
    put_ordered_dict(out);
    if (recent)
        put_global(out, torch_dtype_global(tensor->dtype));
    fprintf(out, "%c%c", OP_TUPLE, OP_REDUCE);
}

static void put_pickle(FILE *out, const Tensor *tensors, const ZipEntry *storages, size_t count,
                       const cJSON *metadata, bool wrapped)
{
    fprintf(out, "%c%c", OP_PROTO, 2);
    put_ordered_dict(out);
    if (wrapped) {
        put_text(out, STATE_DICT_KEY);
        fputc(OP_EMPTY_DICT, out);
    }
    for (size_t i = 0; i < count; i++) {
        put_text(out, tensors[i].name);
        put_tensor(out, &tensors[i], strrchr(storages[i].name, '/') + 1);
        fputc(OP_SETITEM, out);
    }
    if (wrapped)
        fputc(OP_SETITEM, out);

    fputc(OP_EMPTY_DICT, out);
    put_text(out, METADATA_ATTRIBUTE);
    fputc(OP_EMPTY_DICT, out);
    for (const cJSON *item = metadata->child; item; item = item->next) {
        put_text(out, item->string);
        put_text(out, item->valuestring);
        fputc(OP_SETITEM, out);
    }
    fprintf(out, "%c%c%c", OP_SETITEM, OP_BUILD, OP_STOP);
}

static bool name_storages(const Tensor *tensors, size_t count, ZipEntry *storages, Arena *arena, Error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (!torch_dtype_global(tensors[i].dtype))
            return fail(error, "a PyTorch file cannot hold %.200s, which is %s", tensors[i].name,
                        dtype_name(tensors[i].dtype));
        storages[i] = (ZipEntry){.name = arena_printf(arena, FOLDER "data/%zu", i), .size = tensors[i].bytes};
    }
    return true;
}

/* The header is the pickle, after room for its entry's own. */
static bool make_header(const Tensor *tensors, size_t count, const cJSON *metadata, bool wrapped,
                        Arena *arena, Layout *layout, Error *error)
{
    ZipEntry *entry = layout->entries;
    *entry = (ZipEntry){.name = FOLDER "data.pkl"};
    MemoryFile file;
    memory_file_open(&file);
    size_t start = zip_data_offset(entry);
    fprintf(file.out, "%*s", (int)start, "");
    put_pickle(file.out, tensors, entry + 1, count, metadata, wrapped);
    char *bytes = memory_file_close(&file);
    layout->header_size = file.size;
    layout->header = arena_copy(arena, bytes, file.size);
    free(bytes);
    entry->size = layout->header_size - start;
    entry->crc = checksum_of_chunk(layout->header + start, entry->size, 0);
    return entry->size <= PICKLE_MAX_BYTES ||
           fail(error, "the output's pickle would be over the limit of 32 MiB; see --drop-meta");
}

bool torch_lay_out(Tensor *tensors, size_t count, const cJSON *metadata, bool wrapped, Arena *arena,
                   Layout *layout, Error *error)
{
    /* The entries are the pickle, a storage for each tensor, and the version. */
    *layout = (Layout){.entries = arena_alloc(arena, count + 2, sizeof(ZipEntry)), .entry_count = count + 2};
    ZipEntry *entries = layout->entries;
    if (!name_storages(tensors, count, entries + 1, arena, error) ||
        !make_header(tensors, count, metadata, wrapped, arena, layout, error))
        return false;
    entries[count + 1] = (ZipEntry){.name = FOLDER "version",
                                    .size = strlen(VERSION_TEXT),
                                    .crc = checksum_of_chunk(VERSION_TEXT, strlen(VERSION_TEXT), 0)};
    uint64_t position = layout->header_size;
    for (size_t i = 1; i < layout->entry_count; i++) {
        entries[i].header_offset = position;
        position = zip_data_offset(&entries[i]) + entries[i].size;
        if (i <= count)
            tensors[i - 1].offset = position - entries[i].size;
    }
    layout->file_size = position + zip_directory_size(entries, layout->entry_count);
    return true;
}

void torch_note_range(const Layout *layout, size_t tensor, uint64_t offset, const void *data, size_t size)
{
    ZipEntry *entry = &layout->entries[tensor + 1];
    assert(offset >= zip_data_offset(entry) && offset + size <= zip_data_offset(entry) + entry->size);
    uint64_t after = zip_data_offset(entry) + entry->size - offset - size;
    __atomic_fetch_xor(&entry->crc, checksum_of_chunk(data, size, after), __ATOMIC_RELAXED);
}

void torch_forget_ranges(const Layout *layout)
{
    for (size_t i = 1; i + 1 < layout->entry_count; i++)
        layout->entries[i].crc = 0;
}

bool torch_finish(const Output *output, const Layout *layout, Error *error)
{
    const ZipEntry *version = &layout->entries[layout->entry_count - 1];
    return output_write(output, zip_data_offset(version), VERSION_TEXT, version->size, error) &&
           zip_write_frame(output, layout->entries, layout->entry_count, error);
}
