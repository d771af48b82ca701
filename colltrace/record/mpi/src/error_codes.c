#include "error_codes.h"

#include <stdio.h>

/* The classes of error that the caller alone causes: first those from MPI_ERR_BUFFER to
 * MPI_ERR_ARG, and then REQUEST, AMODE, ASSERT, BASE, DISP, FILE, INFO_KEY, INFO_VALUE, INFO,
 * KEYVAL, LOCKTYPE, RMA_SYNC, SIZE, WIN, RMA_RANGE and RMA_FLAVOR. */
static const struct {
    int truncated, last_argument;
    uint8_t later[16];
} CLASSES[] = {
    [MPICH] = {14, 12, {19, 21, 53, 46, 52, 27, 29, 30, 28, 48, 47, 50, 51, 45, 55, 58}},
    [OPEN_MPI] = {15, 13, {7, 21, 22, 24, 26, 30, 31, 33, 34, 36, 37, 47, 49, 53, 68, 70}},
    [STANDARD] = {15, 13, {7, 21, 22, 24, 26, 30, 31, 33, 34, 36, 37, 50, 52, 56, 48, 57}},
};

static bool find_class(int code, int *class) {
    return code > 0 && !finalized && ASK(Error_class, code, (word)class);
}

Fault fault_of(int code) {
    int class;
    if (!find_class(code, &class))
        return OTHER_FAULT;
    if (class == CLASSES[abi.family].truncated)
        return TRUNCATED;
    for (size_t at = 0; at < LENGTH(CLASSES->later); at++)
        if (class == CLASSES[abi.family].later[at])
            return INVALID;
    return class <= CLASSES[abi.family].last_argument ? INVALID : OTHER_FAULT;
}

bool is_in_statuses(int code) {
    int class;
    return find_class(code, &class) && class == abi.error_in_status;
}

void explain_error(int code, char message[MAX_ERROR_LENGTH]) {
    int class, length;
    if (!find_class(code, &class) || !ASK(Error_string, code, (word)message, AT(length)))
        sprintf(message, "error code %d", code);
}
