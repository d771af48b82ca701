/* The communication libraries that are loaded, by the rules of ../../environment.py. */
#pragma once

#include "text.h"

void add_libraries(Text *text);
