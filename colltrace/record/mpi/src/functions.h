/* Every MPI function that is wrapped: its name, who records it, what it does, and its arguments.
 *
 * One letter names each argument. A capital is the receiving side of the same letter.
 *   b buffer   c count    t datatype   v counts    w datatypes   d displacements
 *   p peer     g tag      o operation  r root      m communicator  n new communicator
 *   q requests k how many s statuses   f flag      i index or number done   j indices
 *   h request, by value   M message    x group     e error code  z text  _ anything else
 *   F file     H its address   y window   Y its address   l type of lock
 */

#define WITH_LARGE(name, record, op, flags, layout)                                                \
    WRAP(MPI_##name, record, op, flags, layout)                                                    \
    WRAP(MPI_##name##_c, record, op, (flags) | LARGE, layout)

/* Open MPI 4 has persistent collectives as an extension. */
#define COLLECTIVE(name, immediate, op, layout)                                                    \
    WITH_LARGE(name, record_collective, op, 0, layout)                                             \
    WITH_LARGE(immediate, record_collective, op, IMMEDIATE, layout "q")                            \
    WITH_LARGE(name##_init, record_collective_init, op, IMMEDIATE, layout "_q")                    \
    WRAP(MPIX_##name##_init, record_collective_init, op, IMMEDIATE, layout "_q")

#define SEND_IN_MODE(name, immediate, mode)                                                        \
    WITH_LARGE(name, record_message, SEND, mode, "bctpgm")                                         \
    WITH_LARGE(immediate, record_message, SEND, mode | IMMEDIATE, "bctpgmq")                       \
    WITH_LARGE(name##_init, record_message_init, SEND, mode | IMMEDIATE, "bctpgmq")

#define SPLIT(name, layout) WRAP(MPI_##name, record_split, SPLIT_GROUP, 0, layout)

/* These are not recorded, but their requests must not be taken for invalid ones. */
#define GIVES_REQUEST(name, layout) WRAP(name, pass_unrecorded, NO_OP, 0, layout)
#define TRANSFER(name, layout) WITH_LARGE(name, pass_unrecorded, NO_OP, 0, layout)
#define STREAM_REQUEST(name, layout)                                                               \
    GIVES_REQUEST(MPIX_##name, layout) WRAP(MPIX_##name##_c, pass_unrecorded, NO_OP, LARGE, layout)
/* These may wait for another process, or be polled. See watched.h. */
#define WATCHED(name) WRAP(name, pass_unrecorded, NO_OP, 0, "")

#define ON_FILE(name, op) WRAP(MPI_File_##name, record_file_collective, op, MAY_FAIL, "F")
#define FILE_TRANSFER(name, op, layout)                                                            \
    WITH_LARGE(File_##name, record_file_collective, op, MAY_FAIL, layout)                          \
    WITH_LARGE(File_##name##_begin, record_file_collective, op, MAY_FAIL, layout)                  \
    ON_FILE(name##_end, FILE_END)
#define FILE_ACCESS(verb, op)                                                                      \
    FILE_TRANSFER(verb##_all, op, "Fbct")                                                          \
    FILE_TRANSFER(verb##_at_all, op, "F_bct")                                                      \
    FILE_TRANSFER(verb##_ordered, op, "Fbct")                                                      \
    WITH_LARGE(File_i##verb##_all, record_file_collective, op, MAY_FAIL | IMMEDIATE, "Fbctq")      \
    WITH_LARGE(File_i##verb##_at_all, record_file_collective, op, MAY_FAIL | IMMEDIATE, "F_bctq")  \
    TRANSFER(File_##verb, "__c")                                                                   \
    TRANSFER(File_##verb##_shared, "__c")                                                          \
    TRANSFER(File_##verb##_at, "___c")                                                             \
    TRANSFER(File_i##verb, "__c_q")                                                                \
    TRANSFER(File_i##verb##_shared, "__c_q")                                                       \
    TRANSFER(File_i##verb##_at, "___c_q")

#define WINDOW_ACCESS(name, with_request, layout)                                                  \
    WITH_LARGE(name, watch_access, WIN_ACCESS, 0, layout)                                          \
    WITH_LARGE(with_request, watch_access, WIN_ACCESS, 0, layout "q")

WRAP(MPI_Init, record_init, INIT, 0, "__")
WRAP(MPI_Init_thread, record_init, INIT, 0, "____")
WRAP(MPI_Session_init, note_session, INIT, 0, "___")
WRAP(MPI_Finalize, record_finalize, FINALIZE, 0, "")
WRAP(MPI_Abort, record_abort, ABORT, 0, "me")

WRAP(MPI_Barrier, record_collective, BARRIER, 0, "m")
WRAP(MPI_Ibarrier, record_collective, BARRIER, IMMEDIATE, "mq")
WRAP(MPI_Barrier_init, record_collective_init, BARRIER, IMMEDIATE, "m_q")
WRAP(MPIX_Barrier_init, record_collective_init, BARRIER, IMMEDIATE, "m_q")
COLLECTIVE(Bcast, Ibcast, BROADCAST, "bctrm")
COLLECTIVE(Reduce, Ireduce, REDUCE, "bBctorm")
COLLECTIVE(Allreduce, Iallreduce, ALL_REDUCE, "bBctom")
COLLECTIVE(Scan, Iscan, SCAN, "bBctom")
COLLECTIVE(Exscan, Iexscan, EXSCAN, "bBctom")
COLLECTIVE(Reduce_scatter, Ireduce_scatter, REDUCE_SCATTER, "bBvtom")
COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block, REDUCE_SCATTER, "bBctom")
COLLECTIVE(Gather, Igather, GATHER, "bctBCTrm")
COLLECTIVE(Gatherv, Igatherv, GATHER, "bctBVDTrm")
COLLECTIVE(Scatter, Iscatter, SCATTER, "bctBCTrm")
COLLECTIVE(Scatterv, Iscatterv, SCATTER, "bvdtBCTrm")
COLLECTIVE(Allgather, Iallgather, ALL_GATHER, "bctBCTm")
COLLECTIVE(Allgatherv, Iallgatherv, ALL_GATHER, "bctBVDTm")
COLLECTIVE(Alltoall, Ialltoall, ALL_TO_ALL, "bctBCTm")
COLLECTIVE(Alltoallv, Ialltoallv, ALL_TO_ALL, "bvdtBVDTm")
COLLECTIVE(Alltoallw, Ialltoallw, ALL_TO_ALL, "bvdwBVDWm")
COLLECTIVE(Neighbor_allgather, Ineighbor_allgather, NEIGHBOR_GATHER, "bctBCTm")
COLLECTIVE(Neighbor_allgatherv, Ineighbor_allgatherv, NEIGHBOR_GATHER, "bctBVDTm")
COLLECTIVE(Neighbor_alltoall, Ineighbor_alltoall, NEIGHBOR_ALL_TO_ALL, "bctBCTm")
COLLECTIVE(Neighbor_alltoallv, Ineighbor_alltoallv, NEIGHBOR_ALL_TO_ALL, "bvdtBVDTm")
COLLECTIVE(Neighbor_alltoallw, Ineighbor_alltoallw, NEIGHBOR_ALL_TO_ALL, "bv_wBV_Wm")

SEND_IN_MODE(Send, Isend, 0)
SEND_IN_MODE(Bsend, Ibsend, BUFFERED)
SEND_IN_MODE(Ssend, Issend, SYNCHRONOUS)
SEND_IN_MODE(Rsend, Irsend, READY)
WITH_LARGE(Recv, record_message, RECV, 0, "BCTPGms")
WITH_LARGE(Irecv, record_message, RECV, IMMEDIATE, "BCTPGmq")
WITH_LARGE(Recv_init, record_message_init, RECV, IMMEDIATE, "BCTPGmq")
WITH_LARGE(Sendrecv, record_message, RECV, 0, "bctpgBCTPGms")
WITH_LARGE(Isendrecv, record_message, RECV, IMMEDIATE, "bctpgBCTPGmq")
WITH_LARGE(Sendrecv_replace, record_message, RECV, 0, "bctpgPGms")
WITH_LARGE(Isendrecv_replace, record_message, RECV, IMMEDIATE, "bctpgPGmq")
WRAP(MPI_Probe, record_probe, PROBE, 0, "PGms")
WRAP(MPI_Mprobe, record_probe, PROBE, 0, "PGmMs")
WRAP(MPI_Improbe, record_probe, PROBE, 0, "PGmfMs")
WITH_LARGE(Mrecv, record_matched_receive, RECV, 0, "BCTMs")
WITH_LARGE(Imrecv, record_matched_receive, RECV, IMMEDIATE, "BCTMq")

WRAP(MPI_Wait, record_wait, NO_OP, 0, "qs")
WRAP(MPI_Waitall, record_wait, NO_OP, 0, "kqs")
WRAP(MPI_Waitany, record_wait, NO_OP, 0, "kqis")
WRAP(MPI_Waitsome, record_wait, NO_OP, 0, "kqijs")
WRAP(MPI_Test, record_test, NO_OP, 0, "qfs")
WRAP(MPI_Testall, record_test, NO_OP, 0, "kqfs")
WRAP(MPI_Testany, record_test, NO_OP, 0, "kqifs")
WRAP(MPI_Testsome, record_test, NO_OP, 0, "kqijs")
WRAP(MPI_Request_get_status, record_get_status, NO_OP, 0, "hfs")
WRAP(MPI_Request_get_status_all, record_get_status, NO_OP, 0, "kqfs")
WRAP(MPI_Request_get_status_any, record_get_status, NO_OP, 0, "kqifs")
WRAP(MPI_Request_get_status_some, record_get_status, NO_OP, 0, "kqijs")
WRAP(MPIX_Wait_enqueue, record_wait, NO_OP, 0, "qs")
WRAP(MPIX_Waitall_enqueue, record_wait, NO_OP, 0, "kqs")
WRAP(MPI_Start, record_start, NO_OP, 0, "q")
WRAP(MPI_Startall, record_start, NO_OP, 0, "kq")
WRAP(MPI_Cancel, record_cancel, NO_OP, 0, "q")
WRAP(MPI_Request_free, record_request_free, NO_OP, 0, "q")

SPLIT(Comm_split, "m__n")
SPLIT(Comm_split_type, "m___n")
SPLIT(Comm_create, "m_n")
SPLIT(Cart_create, "m____n")
SPLIT(Cart_sub, "m_n")
SPLIT(Graph_create, "m____n")
SPLIT(Dist_graph_create, "m_______n")
SPLIT(Dist_graph_create_adjacent, "m________n")
SPLIT(Intercomm_merge, "m_n")
WRAP(MPI_Intercomm_create, record_split, SPLIT_GROUP, BRIDGES, "m____n")
WRAP(MPI_Comm_dup, record_split, SPLIT_GROUP, COPIES, "mn")
WRAP(MPI_Comm_dup_with_info, record_split, SPLIT_GROUP, COPIES, "m_n")
WRAP(MPI_Comm_idup, record_split, SPLIT_GROUP, COPIES | IMMEDIATE, "mnq")
WRAP(MPI_Comm_idup_with_info, record_split, SPLIT_GROUP, COPIES | IMMEDIATE, "m_nq")
WRAP(MPI_Comm_create_group, record_create_group, NEW_GROUP, 0, "mxgn")
WRAP(MPI_Comm_create_from_group, record_create_group, NEW_GROUP, 0, "xz__n")
WRAP(MPI_Intercomm_create_from_groups, record_create_group, NEW_GROUP, BRIDGES, "x___z__n")
WRAP(MPI_Comm_spawn, record_split, CONNECT, BRIDGES | MAY_FAIL, "_____mn_")
WRAP(MPI_Comm_spawn_multiple, record_split, CONNECT, BRIDGES | MAY_FAIL, "______mn_")
WRAP(MPI_Comm_accept, record_split, CONNECT, BRIDGES | MAY_FAIL, "___mn")
WRAP(MPI_Comm_connect, record_split, CONNECT, BRIDGES | MAY_FAIL, "___mn")
WRAP(MPI_Comm_set_info, record_setting, CONFIGURE, 0, "m_")
WRAP(MPI_Comm_free, record_comm_free, DESTROY, 0, "n")
WRAP(MPI_Comm_disconnect, record_comm_free, DISCONNECT, 0, "n")

WRAP(MPI_Type_commit, track_type_commit, NO_OP, 0, "t")
WRAP(MPI_Type_dup, track_type_dup, NO_OP, 0, "tT")
WRAP(MPI_Type_free, track_type_free, NO_OP, 0, "t")

WRAP(MPI_File_open, record_file_open, FILE_OPEN, MAY_FAIL, "m___H")
WRAP(MPI_File_close, record_file_close, FILE_CLOSE, MAY_FAIL, "H")
ON_FILE(set_view, FILE_VIEW)
ON_FILE(set_size, FILE_RESIZE)
ON_FILE(preallocate, FILE_RESIZE)
ON_FILE(set_info, CONFIGURE)
ON_FILE(set_atomicity, CONFIGURE)
ON_FILE(seek_shared, FILE_SEEK)
ON_FILE(sync, FILE_SYNC)
FILE_ACCESS(read, FILE_READ)
FILE_ACCESS(write, FILE_WRITE)

WITH_LARGE(Win_create, record_window_create, WIN_CREATE, 0, "__c_mY")
WITH_LARGE(Win_allocate, record_window_create, WIN_CREATE, 0, "_c_m_Y")
WITH_LARGE(Win_allocate_shared, record_window_create, WIN_CREATE, 0, "_c_m_Y")
WRAP(MPI_Win_create_dynamic, record_window_create, WIN_CREATE, 0, "_mY")
WRAP(MPI_Win_fence, record_window_collective, FENCE, 0, "_y")
WRAP(MPI_Win_set_info, record_window_collective, CONFIGURE, 0, "y_")
WRAP(MPI_Win_free, record_window_free, WIN_FREE, 0, "Y")
WRAP(MPI_Win_lock, record_lock, WIN_LOCK, 0, "lp_y")
WRAP(MPI_Win_lock_all, record_lock, WIN_LOCK, 0, "_y")
WRAP(MPI_Win_unlock, record_unlock, WIN_UNLOCK, 0, "py")
WRAP(MPI_Win_unlock_all, record_unlock, WIN_UNLOCK, 0, "y")
WRAP(MPI_Win_post, record_post, WIN_POST, 0, "x_y")
WRAP(MPI_Win_start, record_epoch_start, WIN_START, 0, "x_y")
WRAP(MPI_Win_complete, record_complete, WIN_COMPLETE, 0, "y")
WRAP(MPI_Win_wait, record_window_collective, WIN_WAIT, 0, "y")
WRAP(MPI_Win_test, watch_epoch_test, WIN_WAIT, 0, "y_")
WINDOW_ACCESS(Put, Rput, "_c_p_C_y")
WINDOW_ACCESS(Get, Rget, "_c_p_C_y")
WINDOW_ACCESS(Accumulate, Raccumulate, "_c_p_C__y")
WINDOW_ACCESS(Get_accumulate, Rget_accumulate, "_c__C_p_a__y") /* a: a third count */
WRAP(MPI_Fetch_and_op, watch_access, WIN_ACCESS, 0, "___p__y")
WRAP(MPI_Compare_and_swap, watch_access, WIN_ACCESS, 0, "____p_y")
WRAP(MPI_Win_flush, watch_access, WIN_ACCESS, 0, "py")
WRAP(MPI_Win_flush_local, watch_access, WIN_ACCESS, 0, "py")
WRAP(MPI_Win_flush_all, watch_access, WIN_ACCESS, 0, "y")
WRAP(MPI_Win_flush_local_all, watch_access, WIN_ACCESS, 0, "y")

WATCHED(MPI_Win_sync)
WATCHED(MPI_Iprobe)
WATCHED(MPI_Parrived)
WATCHED(MPI_Buffer_detach)
WATCHED(MPI_Buffer_flush)
WATCHED(MPI_Unpublish_name)
WATCHED(MPI_Comm_detach_buffer)
WATCHED(MPI_Comm_flush_buffer)
WATCHED(MPI_Session_detach_buffer)
WATCHED(MPI_Session_flush_buffer)
WATCHED(MPI_Session_finalize)
WATCHED(MPI_Comm_join)
WATCHED(MPI_Lookup_name)
WATCHED(MPI_Publish_name)
WATCHED(MPI_File_delete)
WATCHED(MPI_File_get_size)
WATCHED(MPI_File_get_position_shared)
WATCHED(MPIX_Comm_agree)
WATCHED(MPIX_Comm_shrink)
GIVES_REQUEST(MPI_Grequest_start, "____q")
GIVES_REQUEST(MPI_Buffer_iflush, "q")
GIVES_REQUEST(MPI_Comm_iflush_buffer, "_q")
GIVES_REQUEST(MPI_Session_iflush_buffer, "_q")
GIVES_REQUEST(MPIX_Grequest_start, "______q")
GIVES_REQUEST(MPIX_Grequest_class_allocate, "__q")
GIVES_REQUEST(MPIX_Comm_iagree, "__q")
GIVES_REQUEST(MPIX_Comm_ishrink, "__q")
STREAM_REQUEST(Stream_isend, "_c______q")
STREAM_REQUEST(Stream_irecv, "_c______q")
STREAM_REQUEST(Isend_enqueue, "_c____q")
STREAM_REQUEST(Irecv_enqueue, "_c____q")
WRAP(MPI_Psend_init, pass_unrecorded_init, NO_OP, 0, "________q")
WRAP(MPI_Precv_init, pass_unrecorded_init, NO_OP, 0, "________q")
