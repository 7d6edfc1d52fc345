/* Files from data/ are part of the executable, so it works wherever it is copied. */
#pragma once

/* Defines `symbol` as the text of data/FILE. The Makefile lists the dependency. */
#define EMBED_TEXT(symbol, file)                                                                             \
    __asm__(".pushsection .rodata\n" #symbol ":\n.incbin \"" DATA_SOURCE_DIR "/" file "\"\n.byte 0\n"        \
            ".popsection");                                                                                  \
    extern const char symbol[] __attribute__((visibility("hidden"))) /* NOLINT(bugprone-macro-parentheses)   \
                                                                      */
