/* The one line that the library may print. */
#pragma once

#include "text.h"

void warn_once(const char *format, ...) PRINTS(1);
