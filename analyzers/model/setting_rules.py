"""Which settings all ranks must share, and which rightly differ. The first match decides."""

from collections.abc import Sequence
from enum import Enum
from fnmatch import fnmatchcase


class Rule(Enum):
    MUST_AGREE = "must agree"
    MAY_DIFFER = "may differ"
    UNLISTED = "unlisted"


_TABLE = [
    # Algorithms and protocols: ranks that choose differently send messages that do not fit.
    (Rule.MUST_AGREE, "NCCL_ALGO NCCL_PROTO NCCL_PXN_DISABLE NCCL_P2P_PXN_LEVEL NCCL_BUFFSIZE"),
    (Rule.MUST_AGREE, "NCCL_NET NCCL_IB_DISABLE NCCL_COLLNET_ENABLE NCCL_NVLS_ENABLE"),
    (Rule.MUST_AGREE, "NCCL_NTHREADS NCCL_*_CHUNKSIZE NCCL_CROSS_NIC TORCH_DISTRIBUTED_DEBUG"),
    (Rule.MUST_AGREE, "MPIR_CVAR_*_ALGORITHM MPIR_CVAR_*_MSG_SIZE MPIR_CVAR_*_KVAL"),
    (Rule.MUST_AGREE, "MPIR_CVAR_NOLOCAL MPIR_CVAR_*DEVICE_COLLECTIVE* MPIR_CVAR_CH4_NETMOD"),
    (Rule.MUST_AGREE, "MPICH_*_ALGORITHM MPICH_NO_LOCAL MPICH_NOLOCAL MPICH_COLL_OPT_OFF"),
    (Rule.MUST_AGREE, "MPICH_GPU_SUPPORT_ENABLED I_MPI_ADJUST_* I_MPI_FABRICS FI_PROVIDER"),
    (Rule.MUST_AGREE, "OMPI_MCA_coll OMPI_MCA_coll_* OMPI_MCA_pml version:*"),
    # Logging, and what names a rank, a host or a device.
    (Rule.MAY_DIFFER, "*DEBUG_FILE* NCCL_DEBUG* *_LOG* *VERBOSE* I_MPI_DEBUG* TORCH_SHOW_CPP_*"),
    (Rule.MAY_DIFFER, "*RANK* *IFNAME* *IFACE* *HCA* *DEVICE* *HOST* *_PATH *_DIR *_FILE *_HOME"),
    (Rule.MAY_DIFFER, "*_CPU* *_PIN* *AFFINITY* *_FD *_URI* *_ID *_PID *GID_INDEX I_MPI_INFO_*"),
    (Rule.MAY_DIFFER, "OMPI_MCA_orte_* OMPI_MCA_ess* OMPI_MCA_pmix* OMPI_MCA_initial_wdir"),
    (Rule.MAY_DIFFER, "OMPI_MCA_num_procs OMPI_MCA_mpi_oversubscribe OMPI_MCA_mpi_yield_when_idle"),
    (Rule.MAY_DIFFER, "TORCH_FR_* TORCH_NCCL_TRACE_* TORCH_NCCL_DUMP_* I_MPI_HYDRA_*"),
]


def rule_for(name: str, must_agree: Sequence[str] = ()) -> Rule:
    """`name` is a variable's, or "version:" or "library:" and a name."""
    if any(fnmatchcase(name, pattern) for pattern in must_agree):
        return Rule.MUST_AGREE
    matches = (rule for rule, row in _TABLE if any(fnmatchcase(name, p) for p in row.split()))
    return next(matches, Rule.UNLISTED)
