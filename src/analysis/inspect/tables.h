/* An inspection's tables, as lines of text. */
#pragma once

#include "analysis/inspect/inspection.h"

/* With each one's figures if the LoRA was measured. */
void table_of_blocks(const Inspection *inspection, Lines *lines);
void table_of_modules(const Inspection *inspection, Lines *lines);

void table_of_tensors(const Inspection *inspection, Lines *lines);

/* One line for each file of a folder. The path comes late, since it has no fixed width. */
void table_of_files_heading(bool hashed, bool measured, Lines *lines);
void table_of_files_row(const Inspection *inspection, bool measured, Lines *lines);
