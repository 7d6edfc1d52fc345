moduledir = $(pkglibdir)

WARNINGS = -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wvla $(WERROR)
AM_CPPFLAGS = -D_GNU_SOURCE -DNCURSES_NOMACROS -I$(srcdir)/src -I$(srcdir) $(ENGINE_CFLAGS) $(CURSES_CFLAGS) $(CMOCKA_CFLAGS) \
	-DDATA_SOURCE_DIR='"$(srcdir)/data"' -DMODULE_DIR='"$(moduledir)"'
# These let the compiler vectorise the formulas, and change no result.
VECTORISE = -fopenmp-simd -fno-math-errno -fno-trapping-math
# Without contraction, every back end rounds at the same places.
AM_CFLAGS = -std=c11 -pthread -ffp-contract=off $(VECTORISE) $(WARNINGS) -Wstrict-prototypes -Wmissing-prototypes

bin_PROGRAMS = sdbench
noinst_LIBRARIES = libengine.a libui.a
dist_man_MANS = man/sdbench.1
LDADD = libui.a libengine.a $(ENGINE_LIBS) $(CURSES_LIBS)

CLEANFILES =
EXTRA_DIST = README.md quickstart requirements-dev.txt pyproject.toml .clang-format .clang-tidy data docs gpu tools

include src/Makefile.am
include src/cli/Makefile.am
include ui/Makefile.am
include gpu/Makefile.am
include tests/Makefile.am
include tests/fuzz/Makefile.am
