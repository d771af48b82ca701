/* The Recorder of each kind of function. functions.h says which function has which. */
#pragma once

#include "api.h"

Recorder record_init, note_session, record_finalize, record_abort;
Recorder record_collective, record_collective_init;
Recorder record_message, record_message_init, record_probe, record_matched_receive;
Recorder record_wait, record_test, record_get_status;
Recorder record_start, record_cancel, record_request_free;
Recorder record_split, record_create_group, record_setting, record_comm_free;
Recorder record_file_open, record_file_collective, record_file_close;
Recorder record_window_create, record_window_collective, record_window_free;
Recorder record_lock, record_unlock, watch_access;
Recorder record_post, record_epoch_start, record_complete, watch_epoch_test;
Recorder track_type_commit, track_type_dup, track_type_free;
Recorder pass_unrecorded, pass_unrecorded_init;
