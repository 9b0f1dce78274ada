"""A small language model with experts, the ways to shard it, and seeded faults for each way."""

import json
import random
import re

WAYS = {
    "ddp": {},
    "fsdp": {"replication": "fsdp"},
    "hsdp": {"replication": "hsdp"},
    "experts": {"expert_parallel": 4},
    "fsdp-experts": {"replication": "fsdp", "expert_parallel": 2},
    "hsdp-experts": {"replication": "hsdp", "expert_parallel": 4},
}

COLLECTIVES = {
    "fsdp": ("all_gather", "reduce_scatter"),
    "hsdp": ("all_gather", "reduce_scatter", "all_reduce"),
    "experts": ("all_to_all", "all_reduce"),
    "fsdp-experts": ("all_gather", "reduce_scatter", "all_to_all"),
    "hsdp-experts": ("all_gather", "reduce_scatter", "all_reduce", "all_to_all"),
}


def small_model(way, width=16, **fields):
    block = {"layers": 2, "heads": 2, "feedforward": width // 2, "experts": 8, "top": 2}
    layers = [
        {"name": "embed", "embedding": {"count": 50, "out": width}},
        {"name": "net", "llama": block},
        {"name": "norm", "rms_norm": {}},
        {"name": "head", "linear": {"out": 50}},
    ]
    train = {"input": [6], "batch": 2, "loss": "cross_entropy", "layers": layers}
    return {"name": way, "train": train | WAYS[way] | fields}


def write_all(shakedown, workloads):
    return [
        shakedown.write(f"{one['name']}-{place}.json", json.dumps(one))
        for place, one in enumerate(workloads)
    ]


def faults_of(way):
    """Each with the kind of its finding. The seed draws whatever they leave out."""
    computed = [
        "flip",
        "flip:layer=net.layers.1.mlp.gate_up_proj",
        "flip:layer=net.layers.0.mlp.down_proj",
        "flip-weight",
        "flip:pass=optimizer",
    ]
    sent = [
        f"corrupt-{end}:collective={name}"
        for name in COLLECTIVES[way]
        for end in ("send", "receive")
    ]
    return [
        *((fault, "SILENT_CORRUPTION") for fault in computed),
        *((fault, "COLLECTIVE_CORRUPTION") for fault in sent),
        ("hang", "HANG"),
        ("crash", "CRASH"),
    ]


def trace_fault(shakedown, way, seed, replicas, *flags):
    """Injects the seed's fault, and returns it if one finding names it and the rest finish."""
    faults = faults_of(way)
    fault, kind = faults[seed % len(faults)]
    precision = random.Random(seed).choice(("fp32", "bf16", "fp16"))
    spec = shakedown.write(f"{way}-{seed}.json", json.dumps(small_model(way, precision=precision)))
    words = ("run", spec, "--replicas", replicas, "--steps", 6, "--seed", seed, "--inject", fault)
    process = shakedown.start(*words, "--out", f"out-{way}-{seed}", "--json", *flags)
    result = shakedown.finish(process, 300)
    assert result.code == 1, (words, result.err)
    (injected,) = result.report["injected"]
    keys = dict(re.findall(r"(\w+)=([^,]+)", injected))
    culprit = int(keys["replica"])
    expected = {"kind": kind, "replicas": [culprit], "cause": "TRANSIENT"}
    if kind == "COLLECTIVE_CORRUPTION":
        expected |= {"pass": keys["collective"].upper(), "cause": "DEVICE"}
    elif fault == "flip-weight":
        expected["step"] = int(keys["step"])
    else:
        expected |= {
            "step": int(keys["step"]),
            "layer": keys["layer"],
            "pass": keys["pass"].upper(),
        }
    # Runs side by side warn of each other's use of the GPU.
    errors = [one for one in result.report["findings"] if one["severity"] == "ERROR"]
    assert [{key: one.get(key) for key in expected} for one in errors] == [expected], (
        words,
        injected,
        result.err,
    )
    verdicts = ["FAIL" if one == culprit else "PASS" for one in range(replicas)]
    assert result.verdicts("replicas") == verdicts, (words, result.err)
    return injected


def expect_the_weights_of_ddp(shakedown, workloads, *flags, **options):
    """The first workload is DDP's."""
    words = ("run", *write_all(shakedown, workloads), "--steps", 3, "--seed", 5, "--json")
    result = shakedown(*words, *flags, **options)
    assert (result.code, result.findings("summary")) == (0, []), result.err
    digests = [(one["name"], one["weights_digest"]) for one in result.report["workloads"]]
    assert len(digests[0][1]) == 16
    assert digests == [(one["name"], digests[0][1]) for one in workloads]
    return result
