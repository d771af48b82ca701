"""No record holds a credential, and ordinary text stays as it is."""

import json

import pytest

from colltrace.format.lines import from_line, masked_line
from colltrace.format.secrets import mask_message, mask_source, stored_value

WORD = "hunter2x"
RANDOM = "9f2c4e6a8b0d1f3e5a7c9b1d3f5e7a9c0b2d4f6e"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OMPI_MCA_plm_rsh_agent", f"sshpass -p {WORD} ssh"),
        ("I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS", f"--password {WORD}"),
        ("OMPI_MCA_mca_base_env_list", f"DB_PASS={WORD}"),
        ("NCCL_SOCKET_MAGIC", "0x564ab9f2fc4b9d6c"),
        ("NCCL_SOCKET_MAGIC", "42"),
        ("NCCL_UNHEARD_OF", WORD),
        ("TORCH_HUB_TOKEN_FILE", WORD),
        ("TORCH_HOME", f"https://me:{WORD}@example.invalid/models"),
        ("NCCL_UNHEARD_OF", "caf\udce9"),
    ],
)
def test_a_value_that_may_be_secret_becomes_a_digest_that_compares(name, value):
    stored = stored_value(name, value)
    assert stored.startswith("<hidden ")
    assert stored_value(name, stored) == stored != stored_value(name, value + "1")


@pytest.mark.parametrize(
    "line",
    [
        f'login(token="{WORD}")',
        f"password = '{WORD}'",
        f'api_key: str = "{WORD}"',
        f'os.environ["HF_TOKEN"] = "{WORD}"',
        f'os.environ.setdefault("AWS_SECRET_ACCESS_KEY", "{WORD}")',
        f'get(url, headers={{"Authorization": "Bearer {WORD}"}})',
        f'get(url, auth=("me", "{WORD}"))',
        f'train("https://b.example/x.tar?sv=1&sig={WORD}", epochs=2)',
        f'connect("postgres://me:{WORD}@db.example/runs")',
        f'connect("host=db password={WORD}")',
        f'os.system("sshpass -p {WORD} scp a b:")',
        f'run(["tool", "--api-key", "{WORD}"])',
        f'main("hf_{WORD}{WORD}")',
        f'main("{RANDOM}")',
        f"dist.barrier()  # password: {WORD}",
        f'load(name, token="{WORD}',
    ],
)
def test_a_credential_in_source_or_in_a_message_is_masked(line):
    for mask in (mask_source, mask_message):
        masked = mask(line)
        assert WORD not in masked
        assert RANDOM not in masked
        assert masked.startswith(line[:4])
        assert mask(masked) == masked


@pytest.mark.parametrize(
    "line",
    [
        'model = load("meta-llama/Llama-3-8B", token=args.token)',
        'tokens = tokenizer(batch["text"], return_tensors="pt")',
        'tokenizer.pad_token = "<pad>"',
        'dist.all_reduce(totals["tokens"], group=groups["dp"])',
        'self.log(key="val_loss", sync_dist=True)',
        'dist.init_process_group("gloo", init_method="tcp://n1:29500")',
        'torch.save(state, "checkpoints/run2024/step1000/rank0/shard3.pt")',
    ],
)
def test_ordinary_source_stays(line):
    assert mask_source(line) == line


@pytest.mark.parametrize(
    "message",
    [
        "[../third_party/gloo/gloo/transport/tcp/pair.cc:534] Connection closed by peer [::1]:8123",
        "wait timeout after 5000ms, keys: /default_pg/0//cpu//0/1",
        "WorkNCCL(SeqNum=7, OpType=ALLREDUCE, NumelIn=4, NumelOut=4, Timeout(ms)=600000) ran for",
        "KeyError: 'token'",
        "frame #1: _ZN4c10d16ProcessGroupNCCL8WorkNCCL12checkTimeoutESt8optional + 0x2a",
    ],
)
def test_an_ordinary_message_stays(message):
    assert mask_message(message) == message


@pytest.mark.parametrize(
    "fields",
    [
        {"type": "error", "time_ns": 1, "call": 0, "message": f"password={WORD}"},
        {"type": "end", "time_ns": 1, "how": "exception", "message": f"password={WORD}"},
        {"type": "cut", "time_ns": 1, "reason": f"password={WORD}"},
        {"type": "stack", "ref": 1, "frames": [{"source": f"f(token='{WORD}')"}]},
        {"type": "process", "name": "", "framework": "", "run": "", "job": ""}
        | {"started_wall_ns": 0, "started_ns": 0, "settings": {"NCCL_SOCKET_MAGIC": WORD}},
    ],
    ids=lambda fields: fields["type"],
)
def test_an_older_traces_record_is_masked_when_read_or_copied(fields):
    line = json.dumps(fields).encode()
    assert WORD not in repr(from_line(line))
    assert from_line(masked_line(line)) == from_line(line)
    assert WORD.encode() not in masked_line(line)


def test_a_line_with_nothing_to_mask_keeps_its_unknown_fields():
    line = b'{"type":"cut","time_ns":1,"reason":"full","later":1}'
    assert masked_line(line) == line
