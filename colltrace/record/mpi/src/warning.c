#include "warning.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

void warn_once(const char *format, ...) {
    static atomic_bool warned;
    if (atomic_exchange(&warned, true))
        return;
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "colltrace: %s\n", message);
}
