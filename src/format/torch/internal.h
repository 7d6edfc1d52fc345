/* Private to this folder: pickles, the zip archives that hold them, and PyTorch's names for things. */
#pragma once

#include "format/internal.h"
#include "format/output.h"

/* pickle.c reads Python's pickles as data. Nothing is imported or called: a call is kept as a record of
 * itself. */

enum {
    PICKLE_MAX_BYTES = 32 << 20
};

/* The opcodes of the binary protocols, 2 to 5. */
typedef enum {
    OP_MARK = '(',
    OP_EMPTY_TUPLE = ')',
    OP_STOP = '.',
    OP_POP = '0',
    OP_POP_MARK = '1',
    OP_BINBYTES = 'B',
    OP_SHORT_BINBYTES = 'C',
    OP_BINFLOAT = 'G',
    OP_BININT = 'J',
    OP_BININT1 = 'K',
    OP_BININT2 = 'M',
    OP_NONE = 'N',
    OP_BINPERSID = 'Q',
    OP_REDUCE = 'R',
    OP_BINSTRING = 'T',
    OP_SHORT_BINSTRING = 'U',
    OP_BINUNICODE = 'X',
    OP_EMPTY_LIST = ']',
    OP_APPEND = 'a',
    OP_BUILD = 'b',
    OP_GLOBAL = 'c',
    OP_APPENDS = 'e',
    OP_BINGET = 'h',
    OP_LONG_BINGET = 'j',
    OP_BINPUT = 'q',
    OP_LONG_BINPUT = 'r',
    OP_SETITEM = 's',
    OP_TUPLE = 't',
    OP_SETITEMS = 'u',
    OP_EMPTY_DICT = '}',
    OP_PROTO = 0x80,
    OP_NEWOBJ,
    OP_TUPLE1 = 0x85,
    OP_TUPLE2,
    OP_TUPLE3,
    OP_NEWTRUE,
    OP_NEWFALSE,
    OP_LONG1,
    OP_LONG4,
    OP_SHORT_BINUNICODE,
    OP_BINUNICODE8,
    OP_BINBYTES8,
    OP_EMPTY_SET,
    OP_ADDITEMS,
    OP_FROZENSET,
    OP_NEWOBJ_EX,
    OP_STACK_GLOBAL,
    OP_MEMOIZE,
    OP_FRAME,
    OP_BYTEARRAY8,
} Opcode;

typedef enum {
    VALUE_NONE,
    VALUE_OPAQUE, /* bytes, or an integer beyond 64 bits */
    VALUE_INTEGER,
    VALUE_REAL,
    VALUE_TEXT,   /* `length` bytes, without a NUL */
    VALUE_GLOBAL, /* "module.name", with one */
    VALUE_TUPLE,
    VALUE_STORAGE, /* a persistent id: the items of its tuple */
    VALUE_OBJECT,
    VALUE_MARK,
} ValueKind;

typedef struct Value {
    ValueKind kind;
    uint32_t length;
    union {
        int64_t integer;
        double real;
        const char *text;
        const struct Value *items;
        struct Object *object;
    };
} Value;

/* A list, a dict, or what a call would have made. Objects can be shared, and can hold themselves. */
typedef struct Object {
    Value callable, arguments, state;
    Value *items; /* in a mapping, keys and values take turns */
    uint32_t count, capacity;
    bool mapping;
    bool entered; /* for whoever walks them */
} Object;

/* Start from `(Pickle){.data = ..., .size = ...}`. Text points into the data. */
typedef struct {
    const char *data;
    size_t size, position;
    bool ran_out;             /* a failure was for lack of data */
    Object globals, storages; /* lists of all that were met */
    size_t used;
    Arena arena;
} Pickle;

/* Reads the next of the pickles in the data. */
bool pickle_read(Pickle *pickle, Value *result, Error *error);

bool value_is_text(Value value, const char *text);

/* The name of what an object would be made by; empty for any other value. */
const char *value_maker(Value value);

/* A mapping's value, or VALUE_NONE. */
Value value_get(Value mapping, const char *key);

/* zip_read.c and zip_write.c know as much of zip as PyTorch uses. Libraries hide where an entry's bytes lie,
 * and write entries one after another, whereas tensors are read and written in place, by several threads. */

#define ZIP_MAGIC "PK\x03\x04"

typedef struct ZipEntry {
    const char *name;
    uint64_t header_offset, stored_size, size;
    uint32_t crc;
    bool packed; /* compressed or encrypted */
} ZipEntry;

typedef struct {
    const TensorFile *file;
    ZipEntry *entries; /* sorted by name */
    size_t count;
    uint64_t directory_offset;
} Zip;

/* Messages do not name the file. */
bool zip_open(Zip *zip, const TensorFile *file, Arena *arena, Error *error);
const ZipEntry *zip_find(const Zip *zip, const char *name);
bool zip_locate(const Zip *zip, const ZipEntry *entry, uint64_t *offset, Error *error);

/* An entry of at most `limit` bytes, inflated and checked, followed by a NUL. */
const char *zip_read(const Zip *zip, const ZipEntry *entry, size_t limit, Arena *arena, Error *error);

/* Where the data starts of an entry that is to be written. It is aligned, so that it can be mapped. */
uint64_t zip_data_offset(const ZipEntry *entry);
uint64_t zip_directory_size(const ZipEntry *entries, size_t count);

/* Writes all but the entries' data, the last of which the directory follows. */
bool zip_write_frame(const Output *output, const ZipEntry *entries, size_t count, Error *error);

/* names.c has PyTorch's names for things. */

#define STATE_DICT_KEY "state_dict"
#define UNTYPED_STORAGE "torch.storage.UntypedStorage"
#define REBUILD_PREFIX "torch._utils._rebuild_"
#define ORDERED_DICT "collections.OrderedDict"

/* An attribute of the outermost dict, where no loader takes it for a tensor. */
#define METADATA_ATTRIBUTE "sdbench_metadata"

/* A storage's class, or for a recent dtype its own name. NULL if PyTorch has neither. */
const char *torch_dtype_global(Dtype dtype);
bool torch_dtype_of(const char *global, Dtype *dtype);

/* Whether ordinary checkpoints refer to it. */
bool torch_global_is_usual(const char *global);

/* contents.c and optimizer.c turn a pickle's objects into a file's tensors and metadata. */

/* A persistent id's items. */
enum {
    STORAGE_TAG,
    STORAGE_CLASS,
    STORAGE_KEY,
    STORAGE_DEVICE,
    STORAGE_COUNT,
    STORAGE_VIEW /* in the legacy format only */
};

bool storage_is_valid(Value storage);

typedef struct {
    /* Where the bytes of the storage with this key lie in the file. */
    bool (*locate)(const void *context, Value key, uint64_t *offset, uint64_t *size, Error *error);
    const void *context;
} Storages;

bool torch_read_contents(TensorFile *file, const Pickle *pickle, Value root, const Storages *storages,
                         Error *error);

/* Sets the file's `optimizer`, if the pickle holds one. */
void torch_read_optimizer(TensorFile *file, Value root);
