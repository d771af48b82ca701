/* The variables that steer communication, each with its value or a digest of it. */
#pragma once

#include "text.h"

void add_settings(Text *text);
