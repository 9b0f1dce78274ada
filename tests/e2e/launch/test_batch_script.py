"""What slurm/acceptance.sbatch asks of srun. tests/slow has it under a real Slurm."""

from test_prolog import PROLOG, stand_in


def options_of_srun(shakedown, under=(), **variables):
    stand_in(shakedown, 'echo "$@" soft=$(ulimit -Sl) hard=$(ulimit -Hl) ${!SLURM_*}', "srun")
    variables |= {"SLURM_JOB_ID": "9", "PATH": f"{shakedown.directory}:/usr/bin:/bin"}
    script = PROLOG.with_name("acceptance.sbatch")
    result = shakedown(under=[*under, "bash"], program=script, env=variables)
    assert result.code == 0, result.err
    return dict(word.partition("=")[::2] for word in result.out.split())


def test_the_tasks_get_all_the_locked_memory_and_no_other_limit_of_the_login_node(shakedown):
    options = options_of_srun(shakedown, ["prlimit", "--memlock=4096:"])
    assert (options["soft"], options["--propagate"]) == (options["hard"], "MEMLOCK")


def test_srun_inherits_the_jobs_gpus_and_no_binding_to_them(shakedown):
    bindings = {
        "SLURM_GPUS_PER_TASK": "1",
        "SLURM_NTASKS_PER_GPU": "1",
        "SLURM_GPU_BIND": "closest",
        "SLURM_TRES_BIND": "gres/gpu:per_task:1",
        "SLURM_TRES_PER_TASK": "cpu=4,gres/gpu=1",
    }
    others = {"SLURM_GPUS": "8", "SLURM_NTASKS": "8", "SLURM_CPUS_PER_TASK": "4"}
    inherited = options_of_srun(shakedown, **bindings, **others).keys()
    assert inherited & {*bindings, *others} == set(others)
