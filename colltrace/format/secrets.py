"""The one rule for what a trace may keep of settings and of free text.

The records apply it as they are made, so it holds alike for what is written and for what is read
from an older trace. The MPI library's build reads the constants for settings from this file, which
therefore imports nothing of colltrace.
"""

import binascii
import fnmatch
import re
from collections.abc import Iterable
from functools import cache, lru_cache

# The variables that a recorder looks at.
PREFIXES = (
    *("NCCL_", "RCCL_", "OFI_NCCL_", "TORCH_", "GLOO_"),
    *("I_MPI_", "MPICH_", "MPIR_CVAR_", "OMPI_MCA_", "UCX_", "FI_"),
)
# Those whose values are known to be a choice, a size, a device or a path. Patterns as for a shell.
HARMLESS_NAMES = (
    *("*_ALGO", "*_ALGORITHM", "*_PROTO", "*_PROTOCOL", "*_PROVIDER", "*_PLUGIN", "*_POLICY"),
    *("*_ENABLE", "*_ENABLED", "*_DISABLE", "*_LEVEL", "*_MODE", "*_DEBUG", "*_VERBOSE"),
    *("*SIZE", "*_THRESHOLD", "*_THRESH", "*_COUNT", "*_CNT", "*THREADS", "*CHANNELS", "*_KVAL"),
    *("*_CTAS", "*_TIMEOUT", "*_SEC", "*_MILSEC", "*_MS", "*_MSEC", "*_VERSION", "*RANK"),
    *("*_IFNAME", "*_IFACE", "*_HCA", "*_DEVICES", "*_if_include", "*_if_exclude"),
    *("*_FILE", "*_DIR", "*_PATH", "*_HOME", "*_ROOT", "*_ARCH_LIST"),
    *("NCCL_NET", "NCCL_DEBUG_SUBSYS", "NCCL_SOCKET_FAMILY", "NCCL_IB_PKEY", "NCCL_IB_ADDR_*"),
    *("NCCL_IB_TC", "NCCL_IB_SL", "NCCL_IB_GID_INDEX", "NCCL_CROSS_NIC", "GLOO_DEVICE_TRANSPORT"),
    *("TORCH_LOGS", "TORCH_DIST_USE_*", "TORCH_NCCL_ASYNC_ERROR_HANDLING"),
    *("I_MPI_ADJUST_*", "I_MPI_FABRICS", "I_MPI_PIN*", "I_MPI_INFO_*", "I_MPI_SHM"),
    *("MPICH_COLL_OPT_OFF", "MPICH_NOLOCAL", "MPICH_NO_LOCAL", "MPIR_CVAR_NOLOCAL"),
    *("MPIR_CVAR_*_COLLECTIVE", "MPIR_CVAR_*_COLLECTIVES", "MPIR_CVAR_CH4_NETMOD"),
    *("OMPI_MCA_coll", "OMPI_MCA_coll_*", "OMPI_MCA_pml", "OMPI_MCA_btl", "OMPI_MCA_mtl"),
    *("OMPI_MCA_osc", "OMPI_MCA_num_procs", "OMPI_MCA_*_policy", "OMPI_MCA_*_limit"),
    *("UCX_TLS", "UCX_RNDV_SCHEME", "FI_LOG_PROV", "FI_MR_CACHE_MONITOR"),
)
# These three are in the part of the syntax that Python shares with POSIX.
SECRET_NAME = "SECRET|TOKEN|PASS|CREDENTIAL|PRIVATE|COOKIE|AUTH|MAGIC|(^|_|API)KEYS?(_|$)"
# Lists, numbers and paths. No space, "=", "@" or "?": those make command lines and logins.
PLAIN_VALUE = "^[][A-Za-z0-9_.,:;/^+%*-]*$"
# Too few values for a digest to hide them, so they are kept under any name that is not secret.
TRIVIAL_VALUE = "^(-?[0-9]{0,3}|[Tt]rue|[Ff]alse|TRUE|FALSE|on|off|ON|OFF|yes|no)$"
MAX_VALUE_LENGTH = 1000
# CRC-16/XMODEM of the value's bytes. Sixteen bits tell two ranks' values apart, and are too few to
# confirm a guess at a password, as a long hash would.
DIGEST_FORMAT = "<hidden %04x>"
MASK = "***"

_DIGEST = re.compile(r"<hidden [0-9a-f]{4}>")
_SECRET_WORD = (
    r"(?:secret|token|passw(?:or)?d|passphrase|(?<![a-z])(?:pass|pwd|auth|sas)|credentials?|cookie"
    r"|authorization|signature|(?:api|access|secret|private|account|license|auth)[_-]?key(?:_id)?)"
)
# Each pattern's group `secret` is replaced. Texts get cut, so no closing quote is needed.
_CREDENTIALS = (
    r"://(?P<secret>[^/\s'\"]{1,500})@",
    r"(?<=://)[^\s?'\"]{1,2000}\?(?P<secret>[^\s'\"<>]{0,99}=[^\s'\"<>)]*)",  # it may be signed
    r"hooks\.slack\.com/\w+/(?P<secret>[\w/]+)",
    r"(?s)-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----(?P<secret>.+)",
    r"\b(?:[Bb]earer|Basic|Token)\s+(?P<secret>(?=[a-z]*[A-Z\d=])[\w.~+/=-]{8,})",
    r"(?<![\w-])(?P<secret>(?:sk-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|pypi-|ya29\.)[\w.-]{12,})",
    r"\b(?P<secret>hf_[A-Za-z\d]{16,}|A[KS]IA[A-Z\d]{12,}|AIza[\w-]{20,}|eyJ[\w.-]{16,})",
    rf"(?i)(?:--[\w-]{{0,30}}{_SECRET_WORD}[= ]|sshpass\s+-p\s*)['\"]?(?P<secret>[^\s'\"{{$]+)",
    rf"(?i)['\"]--[\w-]{{0,30}}{_SECRET_WORD}['\"],\s*['\"](?P<secret>[^'\"]+)",
    r"(?:\s-u|--user)\s+[^\s:]{1,100}:(?P<secret>[^\s'\"]+)",
    # token="...", "password": "...", environ["HF_TOKEN"] = "...", setdefault("API_KEY", "...")
    rf"(?i){_SECRET_WORD}(?:['\"]\]?\s*[=:]|\s*[=:]|\s*:\s*str\s*=|['\"],)\s*[rbu]?"
    r"(?P<quote>['\"])(?P<secret>(?!<[^'\"]{0,30}>['\"]|\[\w+\]['\"])(?:(?!(?P=quote)).){3,})",
    r"(?i)(?:auth\s*=\s*|(?:auth|login))\(\s*['\"][^'\"]*['\"],\s*['\"](?P<secret>[^'\"]+)",
    r"(?i)login\(\s*(?:key\s*=\s*)?['\"](?P<secret>[^'\"]{16,})",
)
# In code, what follows `password=` without quotes is a variable's name; in a message, the password.
_ASSIGNED = rf"(?i){_SECRET_WORD}\s?[=:]\s?(?P<secret>(?!(?:Bearer|Basic)\s)[^\s'\",;&)]{{4,}})"
_QUOTED = re.compile(r"(['\"]).*?(?:\1|$)")
# Long enough to be a key, and neither part of a path nor a mangled C++ name.
_LONG_WORD = re.compile(r"(?<![\w/+.-])[A-Za-z\d][A-Za-z\d+/]{31,}={0,2}(?![\w/+-]|\.\w)")
_MIN_DIGIT_RUNS = 3  # random text has many; a name has one or two
# Short words and small numbers, as in "val/top5_acc" or "layers.0.weight". Keys, addresses and
# sentences do not fit.
_NAME_PART = r"(?:[A-Za-z]{1,20}(?:@?[0-9]{1,3})?|[0-9]{1,3})"
_PLAIN_NAME = re.compile(rf"_*{_NAME_PART}(?:[_./-]+{_NAME_PART}){{0,11}}_*")


@lru_cache(maxsize=1 << 12)
def stored_value(name: str, value: str) -> str:
    """A variable's value if that is known to be harmless, else a digest that still compares.

    >>> stored_value("NCCL_ALGO", "Ring")
    'Ring'
    >>> stored_value("OMPI_MCA_plm_rsh_agent", "sshpass -p word ssh")[:8]
    '<hidden '
    """
    if _DIGEST.fullmatch(value) or _is_harmless(name, value):
        return value
    return DIGEST_FORMAT % binascii.crc_hqx(value.encode(errors="surrogateescape"), 0)


@lru_cache(maxsize=1 << 12)
def stored_subject(subject: str) -> str:
    """A call's subject if it reads like a name in a program, else a digest that still compares.

    >>> stored_subject("val/top5_acc")
    'val/top5_acc'
    >>> stored_subject("ada@example.org")[:8]
    '<hidden '
    """
    if _DIGEST.fullmatch(subject):
        return subject
    if _PLAIN_NAME.fullmatch(subject) and mask_message(subject) == subject:
        return subject
    return DIGEST_FORMAT % binascii.crc_hqx(subject.encode(errors="backslashreplace"), 0)


def _is_harmless(name: str, value: str) -> bool:
    """Whether a variable's value may be kept as it is."""
    if re.search(SECRET_NAME, name, re.IGNORECASE):
        return False
    if re.fullmatch(TRIVIAL_VALUE, value):
        return True
    if len(value) > MAX_VALUE_LENGTH or not re.fullmatch(PLAIN_VALUE, value):
        return False
    return bool(_harmless_names().match(name))


@cache
def _harmless_names() -> re.Pattern[str]:
    """HARMLESS_NAMES as one pattern."""
    return re.compile("|".join(map(fnmatch.translate, HARMLESS_NAMES)))


@lru_cache(maxsize=1 << 13)
def mask_source(line: str) -> str:
    """A line of source code, with the credentials in its strings and its comment masked.

    >>> mask_source('load(url, token="abc123", user=args.user)')
    'load(url, token="***", user=args.user)'
    """
    if not re.search(r"['\"#]|//", line):
        return line
    line = _mask_all(_CREDENTIALS, line)
    line = _QUOTED.sub(lambda string: _mask_prose(string[0]), line)
    code, mark, comment = line.rpartition("# ")
    if not mark:
        return line
    return code + mark + _mask_prose(comment)


@lru_cache(maxsize=1 << 8)
def mask_message(message: str) -> str:
    """An error's message, with its credentials masked.

    >>> mask_message("403 for https://bucket.example/shard.tar?X-Amz-Signature=9f2c")
    '403 for https://bucket.example/shard.tar?***'
    """
    if not message:
        return message
    return _mask_prose(_mask_all(_CREDENTIALS, message))


def _mask_prose(text: str) -> str:
    """Mask what is a credential only outside code: unquoted values, and long random words."""
    return _LONG_WORD.sub(_mask_if_random, _mask_all([_ASSIGNED], text))


def _mask_all(patterns: Iterable[str], text: str) -> str:
    """Mask the group `secret` of every match of each pattern."""
    for pattern in patterns:
        text = re.sub(pattern, _mask_group, text)
    return text


def _mask_group(match: re.Match[str]) -> str:
    """A match's text, with its group `secret` masked."""
    start, end = match.span("secret")
    return match.string[match.start() : start] + MASK + match.string[end : match.end()]


def _mask_if_random(match: re.Match[str]) -> str:
    """A mask for a word that mixes letters and digits as keys do, else the word."""
    word = match[0]
    is_path = "/" in word and word == word.lower()
    if is_path or len(re.findall(r"\d+", word)) < _MIN_DIGIT_RUNS:
        return word
    return MASK
