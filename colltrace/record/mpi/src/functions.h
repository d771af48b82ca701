/* Every MPI function that is wrapped: its name, who records it, what it does, and its arguments.
 *
 * One letter names each argument. A capital is the receiving side of the same letter.
 *   b buffer   c count    t datatype   v counts    w datatypes   d displacements
 *   p peer     g tag      o operation  r root      m communicator  n new communicator
 *   q requests k how many s statuses   f flag      i index or number done   j indices
 *   h request, by value   M message    x group     e error code  _ anything else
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
WRAP(MPI_Comm_free, record_comm_free, DESTROY, 0, "n")
WRAP(MPI_Comm_disconnect, record_comm_free, DESTROY, 0, "n")

WRAP(MPI_Type_commit, track_type_commit, NO_OP, 0, "t")
WRAP(MPI_Type_dup, track_type_dup, NO_OP, 0, "tT")
WRAP(MPI_Type_free, track_type_free, NO_OP, 0, "t")

TRANSFER(Rput, "_c___C__q")
TRANSFER(Rget, "_c___C__q")
TRANSFER(Raccumulate, "_c___C___q")
TRANSFER(Rget_accumulate, "_c__C___a___q") /* a: a third count */
TRANSFER(File_iread, "__c_q")
TRANSFER(File_iread_all, "__c_q")
TRANSFER(File_iread_shared, "__c_q")
TRANSFER(File_iread_at, "___c_q")
TRANSFER(File_iread_at_all, "___c_q")
TRANSFER(File_iwrite, "__c_q")
TRANSFER(File_iwrite_all, "__c_q")
TRANSFER(File_iwrite_shared, "__c_q")
TRANSFER(File_iwrite_at, "___c_q")
TRANSFER(File_iwrite_at_all, "___c_q")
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
