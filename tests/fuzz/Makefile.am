# Included by the top Makefile.am.

EXTRA_DIST += tests/fuzz
