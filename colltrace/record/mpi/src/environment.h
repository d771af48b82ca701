/* The settings and libraries that a Process record lists, by the rules of ../../environment.py. */
#pragma once

#include "text.h"

void add_settings(Text *text);
void add_libraries(Text *text);
