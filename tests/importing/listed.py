"""listed.py PACKAGE_DIRECTORY: what the import says of the lossy models and of those on meta."""

import resource

import language
import lossy
import on_meta
from asking import ask, report, says


def judge_list(table, name):
    case = getattr(lossy, table)[name]
    workload = ask("lossy.py", f"{table}[{name!r}].make", case.inputs)["workload"]
    every, left_out = workload["approximated"], workload["left_out"]
    if table == "LEFT_OUT":
        right = says("\n".join(left_out), case.says) and set(left_out) <= set(every)
    elif table == "APPROXIMATED":
        right = says("\n".join(every), case.says) and not left_out + workload["hazards"]
    else:
        right = not every + left_out + workload["hazards"]
    return None if right else (every, left_out, workload["hazards"])


def judge_near_miss(name):
    _, words, inputs, *_ = *language.NEAR_MISSES[name], language.ROWS
    listed = ask("language.py", f"NEAR_MISSES[{name!r}][0]", inputs)["workload"]["approximated"]
    return None if words in "\n".join(listed) else listed or "nothing is listed"


def judge_meta(expression, on_cpu, inputs):
    meta, cpu = (ask("on_meta.py", one, inputs)["workload"] for one in (expression, on_cpu))
    return [(meta[key], cpu[key]) for key in cpu if key != "description" and meta[key] != cpu[key]]


def judge_memory():
    """Its weights would take 6 GiB."""
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    workload = ask("on_meta.py", "language_model(8192, device='meta')", "3x7:int64")["workload"]
    kibibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    widest = max(one.get("linear", {}).get("out", 0) for one in workload["train"]["layers"])
    return None if kibibytes < 1 << 18 and widest == 4 * 8192 else (kibibytes, widest)


def judge_parallelism(model, flags, expected):
    reply = ask("hazardous.py", model.format("CASES['never called'].make()"), "4x8", **flags)
    workload, train = reply["workload"], reply["workload"]["train"]
    hazards = len(workload["hazards"]), len(reply["hazards_under_ddp"])
    found = train["replication"], workload["replicas"], "global_batch" in train, hazards
    return None if found == expected else found


def judge_remarks():
    (first, second), none = (
        ask("hazardous.py", f"wrapped({name!r})", "4x8")["remarks"]
        for name in ("two outputs", "plain")
    )
    return (
        None if "output 2 gives a gradient to b.weight" in second and not none else (first, second)
    )


DDP, SPLIT = "nn.parallel.DistributedDataParallel({}, device_ids=[0])", "nn.DataParallel({})"
PARALLELISM = [
    ("{}", {}, ("ddp", 0, False, (1, 0))),
    ("{}", {"ddp": 3}, ("ddp", 3, False, (1, 0))),
    ("{}", {"data_parallel": 3}, ("data_parallel", 3, True, (0, 1))),
    (DDP, {}, ("ddp", 0, False, (1, 0))),
    (DDP, {"data_parallel": 3}, ("ddp", 3, False, (1, 0))),
    (SPLIT, {}, ("data_parallel", 2, True, (0, 1))),
    (SPLIT, {"ddp": 3}, ("ddp", 3, False, (1, 0))),
]

problems = {}
for table in ("LEFT_OUT", "APPROXIMATED", "EXACT"):
    problems |= {f"{table}, {name}": judge_list(table, name) for name in getattr(lossy, table)}
problems |= {name: judge_near_miss(name) for name in language.NEAR_MISSES}
problems |= {one: judge_meta(one, *rest) for one, rest in on_meta.MODELS.items()}
problems |= {str(case[:2]): judge_parallelism(*case) for case in PARALLELISM}
report(problems | {"memory": judge_memory(), "remarks": judge_remarks()})
