/* Files from data/ are part of the executable, so it works wherever it is copied. */
#pragma once

/* Defines `symbol` as the text of a file in the build folder. The Makefile lists the dependency. */
#define EMBED_BUILT_TEXT(symbol, path)                                                                       \
    __asm__(".pushsection .rodata\n" #symbol ":\n.incbin \"" path "\"\n.byte 0\n.popsection");               \
    extern const char symbol[] __attribute__((visibility("hidden"))) /* NOLINT(bugprone-macro-parentheses)   \
                                                                      */

/* The same for data/FILE. */
#define EMBED_TEXT(symbol, file) EMBED_BUILT_TEXT(symbol, DATA_SOURCE_DIR "/" file)
