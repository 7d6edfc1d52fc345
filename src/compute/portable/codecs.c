/* The codecs, one value at a time. */
#include "compute/codec/loops.h"
#include "compute/cpu.h"

void portable_decode(const Decode *step)
{
    decode_all(step);
}

void portable_encode(const Encode *step, NonFiniteCounts *found)
{
    encode_all(step, found);
}
