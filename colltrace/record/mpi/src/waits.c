/* Waiting for requests, and testing, starting, cancelling and freeing them. */

#include <stdlib.h>

#include "calls.h"
#include "error_codes.h"
#include "recorders.h"
#include "sites.h"
#include "watched.h"

static bool is_pending(const Request *request) { return request && request->call_count; }

static bool any_is_pending(const Claims *claims) {
    for (int at = 0; at < claims->count; at++)
        if (is_pending(claims->requests[at]))
            return true;
    return false;
}

static int *status_at(const Call *call, int index) {
    word statuses = ARGUMENT(call, 's');
    return statuses && statuses != abi.ignored_status ? (int *)statuses + index * abi.status_ints
                                                      : NULL;
}

/* Only a status says what a wildcard matched, and whether a cancellation took. */
static int *provide_statuses(Call *call, const Claims *claims) {
    if (ARGUMENT(call, 's') != abi.ignored_status)
        return NULL;
    for (int at = 0; at < claims->count; at++) {
        const Request *request = claims->requests[at];
        if (is_pending(request) &&
            (request->cancelled || request->calls[request->call_count - 1].wildcard)) {
            int *statuses = calloc(claims->count, abi.status_ints * sizeof(int));
            if (statuses)
                ARGUMENT(call, 's') = (word)statuses;
            return statuses;
        }
    }
    return NULL;
}

static void write_for_calls(const Request *request, int kind, word time_ns, word value,
                            uint32_t stack, int detail) {
    for (int at = 0; at < request->call_count; at++)
        write_event(kind, time_ns, request->calls[at].call, value, stack, detail);
}

static bool was_cancelled(const Request *request, const int *status) {
    int cancelled = false;
    if (request->cancelled && status) {
        unlock();
        (void)ASK(Test_cancelled, (word)status, AT(cancelled));
        lock();
    }
    return cancelled;
}

SELDOM static void finish_failed(const Request *request, const int *status, int error) {
    int last = request->call_count - 1;
    bool truncated = last >= 0 && request->receives &&
                     complete_truncated(request->calls[last], request->comm, status, error);
    if (truncated && last)
        complete(*request->calls, request->comm, NULL, now_ns());
    for (int at = 0; !truncated && at <= last; at++)
        fail_call(request->calls[at], NULL, error);
}

static void finish(const Call *call, Claims *claims, int index, const int *status, int error,
                   word time_ns) {
    Request *request = 0 <= index && index < claims->count ? claims->requests[index] : NULL;
    if (!request)
        return;
    if (request->polls)
        write_for_calls(request, POLL, time_ns, request->polls, 0, 0);
    if (error)
        finish_failed(request, status, error);
    else if (was_cancelled(request, status))
        request_release(request, CANCELLED);
    else
        for (int at = 0; at < request->call_count; at++)
            complete(request->calls[at], request->comm, status, time_ns);
    check_sent_data(call, claims, index, true);
    if (claims->peeks)
        request_settle(request);
    else
        request_retire(request, false);
    claims->requests[index] = NULL;
}

static bool is_over(const Claims *claims, int index) {
    return handle_at(claims->array + index * abi.handle_size) == abi.null_request;
}

/* Each status of those that are over says how. */
static void finish_by_statuses(const Call *call, Claims *claims, int result, word time_ns) {
    const int *indices = (const int *)ARGUMENT(call, 'j');
    int count = indices ? *(const int *)ARGUMENT(call, 'i') : claims->count;
    for (int at = 0; at < count; at++) {
        const int *status = status_at(call, at);
        int error = status ? status[abi.source_at + 2] : result;
        if (indices || is_over(claims, at) || (status && !error))
            finish(call, claims, indices ? indices[at] : at, status, error, time_ns);
    }
}

/* After an error the outputs may be unset, and a refused call leaves its requests as they were. */
static void finish_after_error(const Call *call, Claims *claims, int result, word time_ns) {
    unlock();
    bool in_statuses = is_in_statuses(result), refused = fault_of(result) == INVALID;
    lock();
    if (in_statuses && HAS(call, 'k'))
        return finish_by_statuses(call, claims, result, time_ns);
    bool has_one_status = !HAS(call, 'k') || (HAS(call, 'i') && !HAS(call, 'j'));
    for (int at = 0; at < claims->count; at++)
        if (is_over(claims, at) || (!HAS(call, 'k') && !refused))
            finish(call, claims, at, has_one_status ? status_at(call, 0) : NULL, result, time_ns);
}

/* Returns whether anything completed. */
static bool pass_and_finish(Call *call, Claims *claims, int *result, word *time_ns) {
    int *own_statuses = provide_statuses(call, claims);
    *result = any_is_pending(claims) ? pass(call) : pass_watched(call);
    *time_ns = now_ns();
    const int *index = (const int *)ARGUMENT(call, 'i'), *flag = (const int *)ARGUMENT(call, 'f');
    const int *indices = (const int *)ARGUMENT(call, 'j');
    int done = 1;
    if (*result != SUCCESS)
        finish_after_error(call, claims, *result, *time_ns);
    else
        done = flag && !*flag ? 0 : indices ? *index : index ? 1 : claims->count;
    for (int at = 0; *result == SUCCESS && at < done; at++)
        finish(call, claims, indices ? indices[at] : index ? *index : at, status_at(call, at),
               SUCCESS, *time_ns);
    free(own_statuses);
    return done;
}

/* A loop over MPI_Waitany names each request many times, but one event for each is enough. */
static void announce_wait(Call *call, const Claims *claims) {
    bool any = HAS(call, 'i'), announced = false;
    Request *last = NULL;
    uint32_t stack = 0;
    word time_ns = 0;
    for (int at = 0; at < claims->count; at++) {
        Request *request = claims->requests[at];
        if (!is_pending(request))
            continue;
        if (!last) {
            stack = stack_define(stack_of(call));
            time_ns = journal.last_call_ns = now_ns();
        }
        last = request;
        if (!any || !request->awaited) {
            write_for_calls(request, WAIT, time_ns, 0, stack, any ? WAIT_ANY : WAIT_THIS);
            announced = request->awaited = true;
        }
    }
    if (last && !announced)
        write_for_calls(last, WAIT, time_ns, 0, stack, WAIT_ANY);
}

int record_wait(Call *call) {
    Claims claims;
    int result;
    word time_ns;
    if (!claim_requests(call, &claims, true))
        return pass(call);
    announce_wait(call, &claims);
    pass_and_finish(call, &claims, &result, &time_ns);
    unclaim_requests(&claims);
    return result;
}

static void count_poll(Call *call, Request *request, word time_ns) {
    if (!is_pending(request))
        return;
    request->polls++;
    if (!request->polled_ns || time_ns - request->polled_ns >= SECOND) {
        write_for_calls(request, POLL, time_ns, request->polls, stack_define(stack_of(call)), 0);
        request->polls = 0;
        request->polled_ns = time_ns;
    }
}

static int test(Call *call, bool peeks) {
    Claims claims;
    int result;
    word time_ns;
    if (!claim_requests(call, &claims, true))
        return pass(call);
    claims.peeks = peeks;
    if (!pass_and_finish(call, &claims, &result, &time_ns))
        for (int at = 0; at < claims.count; at++)
            count_poll(call, claims.requests[at], time_ns);
    unclaim_requests(&claims);
    return result;
}

int record_test(Call *call) { return test(call, false); }

int record_get_status(Call *call) { return test(call, true); }

static void start(const Call *call, Request *request, word address, uint32_t stack, word time_ns) {
    Signature signature = *request->prepared;
    signature.stack = stack;
    if (is_pending(request))
        return issue_refused(&signature, &(Refusal){"its request was started while still active"});
    request->calls[0] = issue(call, &signature, time_ns);
    request->call_count = 1;
    request_begin(call, request, address, time_ns);
}

int record_start(Call *call) {
    Claims claims;
    if (!claim_requests(call, &claims, false))
        return pass(call);
    uint32_t stack = stack_of(call);
    for (int at = 0; at < claims.count; at++)
        if (claims.requests[at] && !is_pending(claims.requests[at]))
            send_begin(&claims.requests[at]->send);
    word time_ns = now_ns();
    for (int at = 0; at < claims.count; at++)
        if (claims.requests[at] && claims.requests[at]->prepared)
            start(call, claims.requests[at], claims.array + at * abi.handle_size, stack, time_ns);
    unclaim_requests(&claims); /* another thread may complete them before this call returns */
    return pass(call);
}

int record_cancel(Call *call) {
    Claims claims;
    if (claim_requests(call, &claims, false)) {
        /* If it cannot be claimed, another thread is waiting for it. */
        Request *request =
            *claims.requests ? *claims.requests : request_named(handle_at(claims.array));
        if (request) {
            request->cancelled = true;
            receive_end(&request->receive); /* many programs never wait for it after this */
        }
        unclaim_requests(&claims);
    }
    return pass(call);
}

int record_request_free(Call *call) {
    Claims claims;
    if (!claim_requests(call, &claims, false))
        return pass(call);
    int result = pass(call);
    Request *request = *claims.requests;
    if (request && result == SUCCESS) {
        request_release(request, request->cancelled ? CANCELLED : FREED);
        check_sent_data(call, &claims, 0, false);
        request_retire(request, true);
        *claims.requests = NULL;
    }
    unclaim_requests(&claims);
    return result;
}
