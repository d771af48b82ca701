/* MPI_Init, MPI_Finalize and MPI_Abort. */

#include "lifetime.h"

#include "calls.h"
#include "config.h"
#include "ending.h"
#include "julia.h"
#include "lasting.h"
#include "process.h"
#include "recorders.h"
#include "repeats.h"
#include "samples.h"
#include "warning.h"
#include "windows.h"

bool has_sessions;

static void tick(void) {
    if (!journal.open || finalized)
        return;
    write_windows();
    write_lasting_calls();
    /* Python samples itself, and Julia's threads would show only its scheduler. */
    if (!journal.unmanaged && !has_julia)
        write_samples();
}

static void join_world(void) {
    int rank = 0, size = 0, found = false, *limit;
    unlock();
    bool joined = ASK(Comm_rank, abi.world, AT(rank)) && ASK(Comm_size, abi.world, AT(size));
    if (ASK(Comm_get_attr, abi.world, abi.tag_limit_key, AT(limit), AT(found)) && found)
        tag_limit = *limit;
    lock();
    if (!joined)
        return journal_cut("MPI did not say this process's rank");
    process_joined(rank, size);
    comms_join(rank, size);
    watch_crashes();
}

static bool begin_recording(void) {
    if (!given_folder())
        return false;
    if (!abi.known) {
        warn_once("cannot record this job, which runs on: its MPI (%s) is not a known one",
                  *abi.version ? abi.version : "unnamed");
        return false;
    }
    launch = read_launch();
    return !launch.other_world && process_begin(); /* another world's run would hide this job's */
}

bool open_journal(void) {
    static bool begun;
    if (begun || (begun = true, !begin_recording()))
        return false;
    samples_begin();
    watch_process(tick);
    comms_begin(launch.size);
    return true;
}

/* The journal opens first, because MPI_Init itself may hang or abort. */
int record_init(Call *call) {
    Refusal refusal = {""};
    if (journal.open)
        refuse(&refusal, "it was called a second time");
    else if (!open_journal())
        return pass(call);
    else
        julia_find();
    Signature signature = signature_for(call, world);
    int result = perform(call, &signature, 1, &refusal);
    if (result == SUCCESS && !*refusal.message)
        join_world();
    return result;
}

int note_session(Call *call) {
    has_sessions = true;
    return pass(call);
}

int record_finalize(Call *call) {
    Signature signature = signature_for(call, world);
    Refusal refusal = {""};
    if (finalized)
        refuse(&refusal, "it was called a second time");
    write_windows();
    int result = perform(call, &signature, 1, &refusal);
    finalized |= result == SUCCESS;
    forget_repeats();
    journal_save();
    return result;
}

int record_abort(Call *call) {
    Comm *comm = comm_use(comm_find(HANDLE(call, 'm')));
    Signature signature = signature_for(call, comm ? comm : world);
    int code = INT(call, 'e');
    issue(call, &signature, now_ns());
    write_end("abort", "MPI_Abort", &code, stack_define(signature.stack));
    journal_save();
    int result = pass(call);
    if (result == SUCCESS && journal.open) /* MPICH returns, and the rank runs until it is killed */
        journal_close();
    return result;
}
