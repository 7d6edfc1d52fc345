/* Python's pickles, read as data. Nothing is imported or called: a call is kept as a record of itself. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

#include <stdint.h>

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
    uint32_t count, room;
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
