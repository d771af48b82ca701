"""Which settings all ranks must share, and which rightly differ.

A setting must agree if each rank reads it for itself, and it decides what that rank sends to its
peers or expects of them. NCCL evens out some of these between ranks, depending on its version.
"""

from collections.abc import Sequence
from enum import Enum
from fnmatch import fnmatchcase


class Rule(Enum):
    """What it means if ranks differ in a setting."""

    MUST_AGREE = "must agree"
    MAY_DIFFER = "may differ"
    UNLISTED = "unlisted"


# Patterns as for a shell. One that must agree goes before one that may differ.
_MUST_AGREE = (
    "version:*",
    # NCCL: the algorithm and protocol of a call, and how its data is cut up.
    "NCCL_ALGO NCCL_PROTO NCCL_TUNER_PLUGIN NCCL_THREAD_THRESHOLDS NCCL_P2P_LL_THRESHOLD",
    "NCCL_BUFFSIZE NCCL_LL*_BUFFSIZE NCCL_*_CHUNKSIZE NCCL_NTHREADS NCCL_LL128_NTHREADS",
    "NCCL_M??_NCHANNELS NCCL_M??_NRINGS NCCL_M??_CTAS NCCL_M??_P2P_NCHANNELS NCCL_CTA_POLICY",
    "NCCL_NCHANNELS_PER_NET_PEER NCCL_ALLOC_P2P_NET_LL_BUFFERS NCCL_CHECK_MODE",
    "NCCL_COLLNET_ENABLE NCCL_COLLNET_NODE_THRESHOLD NCCL_NVLS_ENABLE NCCL_PAT_ENABLE",
    "NCCL_WIN_ENABLE NCCL_SYM_GIN_KERNELS_ENABLE RCCL_MSCCL*_ENABLE",
    # NCCL: the transport between two ranks, and how they share memory.
    "NCCL_NET NCCL_NET_PLUGIN NCCL_IB_DISABLE NCCL_P2P_DISABLE NCCL_P2P_LEVEL NCCL_SHM_DISABLE",
    "NCCL_PXN_DISABLE NCCL_P2P_PXN_LEVEL NCCL_PXN_C2C NCCL_NVB_DISABLE NCCL_CROSS_NIC",
    "NCCL_CUMEM_ENABLE NCCL_CUMEM_HOST_ENABLE NCCL_MNNVL_ENABLE",
    "NCCL_IB_QPS_PER_CONNECTION NCCL_IB_SPLIT_DATA_ON_QPS OFI_NCCL_PROTOCOL",
    # NCCL: when and how ranks connect.
    "NCCL_RUNTIME_CONNECT NCCL_OOB_NET_ENABLE NCCL_SOCKET_FAMILY NCCL_SOCKET_MAGIC",
    "NCCL_IPC_USE_ABSTRACT_SOCKET",
    # torch: the backend, the calls that it adds, and how its groups form.
    "TORCH_DIST_USE_NCCL2 TORCH_DISTRIBUTED_DEBUG TORCH_DIST_INIT_BARRIER",
    "TORCH_NCCL_BCAST_UNIQUEID TORCH_NCCL_RANKS_PER_ROOT TORCH_DISTRIBUTED_PIPELINE_PER_EDGE_P2P",
    "TORCH_GLOO_LAZY_INIT GLOO_DEVICE_TRANSPORT",
    # MPI: algorithms and transports.
    "MPIR_CVAR_*_ALGORITHM MPIR_CVAR_*_MSG_SIZE MPIR_CVAR_*_KVAL",
    "MPIR_CVAR_NOLOCAL MPIR_CVAR_*DEVICE_COLLECTIVE* MPIR_CVAR_CH4_NETMOD",
    "MPICH_*_ALGORITHM MPICH_NO_LOCAL MPICH_NOLOCAL MPICH_COLL_OPT_OFF",
    "MPICH_GPU_SUPPORT_ENABLED I_MPI_ADJUST_* I_MPI_FABRICS FI_PROVIDER",
    "OMPI_MCA_coll OMPI_MCA_coll_* OMPI_MCA_pml",
)
_MAY_DIFFER = (
    # Logging and profiling.
    "*DEBUG_FILE* NCCL_DEBUG* *_LOG* *VERBOSE* I_MPI_DEBUG* TORCH_SHOW_CPP_*",
    "TORCH_FR_* TORCH_NCCL_TRACE_* TORCH_NCCL_DUMP_* NCCL_SET_THREAD_NAME NCCL_PROFILER_PLUGIN",
    # What names a rank, a host or a device.
    "*RANK* *IFNAME* *IFACE* *HCA* *DEVICE* *HOST* *_PATH *_DIR *_FILE *_HOME",
    "*_CPU* *_PIN* *AFFINITY* *_FD *_URI* *_ID *_PID *GID_INDEX NCCL_RAS_ADDR NCCL_MNNVL_UUID",
    # What MPI's launchers set.
    "OMPI_MCA_orte_* OMPI_MCA_ess* OMPI_MCA_pmix* OMPI_MCA_initial_wdir",
    "OMPI_MCA_num_procs OMPI_MCA_mpi_oversubscribe OMPI_MCA_mpi_yield_when_idle",
    "I_MPI_INFO_* I_MPI_HYDRA_*",
)
# These name one launch or one process, so that two runs of one job differ in them.
_OF_A_LAUNCH = (
    "*_RANK *_FD *_URI* *_ID *_PID *JOBID* *_UUID *_PORT *_ADDR *HOSTNAME *_KEY *_MAGIC *_DIR",
    "*DEBUG*_FILE* *DUMP*_FILE* *_TEMP_FILE *_PIPE_FILE *_LOG_FILE",
    "OMPI_MCA_orte_* OMPI_MCA_ess* OMPI_MCA_pmix* OMPI_MCA_prte_* OMPI_MCA_initial_wdir",
    "OMPI_MCA_num_procs I_MPI_HYDRA_*",
)
# Values, in lower case, with which a variable acts on the calls as if it were not set.
_AS_IF_UNSET = {
    "NCCL_IB_DISABLE": ("0",),
    "NCCL_P2P_DISABLE": ("0",),
    "NCCL_SHM_DISABLE": ("0",),
    "NCCL_PXN_DISABLE": ("0",),
    "NCCL_NVB_DISABLE": ("0",),
    "NCCL_COLLNET_ENABLE": ("0",),
    "TORCH_DIST_INIT_BARRIER": ("0",),
    "TORCH_DISTRIBUTED_DEBUG": ("off", "info"),  # only DETAIL adds calls
}
_IN_ANY_CASE = ("NCCL_ALGO", "NCCL_PROTO", "NCCL_NET", "TORCH_DISTRIBUTED_DEBUG")


def rule_for(name: str, must_agree: Sequence[str] = ()) -> Rule:
    """The rule for a variable, or for "version:" or "library:" and a name.

    `must_agree` holds the user's own patterns.
    """
    if _matches(name, must_agree) or _matches(name, " ".join(_MUST_AGREE).split()):
        return Rule.MUST_AGREE
    if _matches(name, " ".join(_MAY_DIFFER).split()):
        return Rule.MAY_DIFFER
    return Rule.UNLISTED


def names_a_launch(name: str) -> bool:
    """Whether a variable says which launch or process this is, and not how it should run."""
    return _matches(name, " ".join(_OF_A_LAUNCH).split())


def _matches(name: str, patterns: Sequence[str]) -> bool:
    """Whether any of the patterns fits a name."""
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def meaning_of(name: str, value: str | None) -> str | None:
    """A variable's value, in one spelling for all that mean the same; None for not set."""
    if value is None or value.lower() in _AS_IF_UNSET.get(name, ()):
        return None
    if name in _IN_ANY_CASE:
        return value.lower()
    return value
