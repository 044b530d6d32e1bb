"""Check a study that has a `tune`."""

from __future__ import annotations

from evenbench.envs.catalog import definitions
from evenbench.errors import SettingError, suggest
from evenbench.records.plan import Comparison, Tune
from evenbench.study.request import SERVER_WORKLOAD
from evenbench.study.schema import StudyConfig, TuneConfig, fold_keys, validate

USUAL_BUDGET_S = 300.0
MODEL_WORKLOAD = "infer"
SCRIPT_SHAPE = "knobs"
SERVER_SHAPE = "server-knobs"
#: A server's trial takes a start, its checks and a load.
SERVER_BUDGET_S = 900.0
#: The keys that only a tune of a model has.
FOR_MODELS = ("objective", "max_p99", "runtimes")


def tune_of(study: StudyConfig, comparisons: list[Comparison], sites: int) -> Tune | None:
    """Return the study's tune, and give a script's or a server's comparison the shape that searches its knobs."""
    if study.tune is None:
        return None
    config = validate(TuneConfig, fold_keys(study.tune, ("tune",)), ("tune",))
    _check_study(study, comparisons, sites)
    comparison = comparisons[0]
    if comparison.use is None:
        _check_script(config, comparison)
        comparison.shape, comparison.job_steps = SCRIPT_SHAPE, config.steps
    elif comparison.use not in (MODEL_WORKLOAD, SERVER_WORKLOAD) or not comparison.contenders[0].is_built_in:
        workloads = f"the workload {MODEL_WORKLOAD} or {SERVER_WORKLOAD}"
        raise SettingError(("tune",), f"needs a command, or {workloads} and a built-in contender.")
    elif config.steps:
        raise SettingError(("tune", "steps"), "is for a training script. Leave it out.")
    elif comparison.use == SERVER_WORKLOAD:
        _check_server(config, comparison)
        comparison.shape = SERVER_SHAPE
    return Tune(
        objective=config.objective if comparison.use == MODEL_WORKLOAD else "throughput",
        max_p99_s=config.max_p99,
        max_memory_bytes=config.max_memory,
        runtimes=_runtimes(config, comparison),
    )


def usual_budget_s(comparison: Comparison) -> float:
    return SERVER_BUDGET_S if comparison.use == SERVER_WORKLOAD else USUAL_BUDGET_S


def _check_server(config: TuneConfig, comparison: Comparison) -> None:
    for key in FOR_MODELS:
        if key in config.model_fields_set:
            advice = "A server is tuned for its load, within `ttft_limit`, `tpot_limit` and `latency_limit`"
            raise SettingError(("tune", key), f"is for {MODEL_WORKLOAD}. {advice}.")
    if comparison.contenders[0].check != "auto":
        raise SettingError(("tune",), "compares each variant with the baseline's answers. Leave out `check`.")


def _check_study(study: StudyConfig, comparisons: list[Comparison], sites: int) -> None:
    if len(comparisons) > 1 or len(comparisons[0].contenders) > 1:
        raise SettingError(("tune",), "a tune starts from one contender at one setting. Tune each of a sweep apart.")
    if sites > 1 or study.each_node:
        raise SettingError(("tune",), "a tune finds what is best on one machine. Tune on each site apart.")
    for key in ("diff", "rounds", "expect"):
        if getattr(study, key) not in (None, []):
            raise SettingError((key,), "does not go with `tune`. Leave one of them out.")
    if skip := comparisons[0].contenders[0].skip:
        raise SettingError(("tune",), f"its baseline can't run: {skip}.")


def _check_script(config: TuneConfig, comparison: Comparison) -> None:
    for key in FOR_MODELS:
        if key in config.model_fields_set:
            raise SettingError(("tune", key), "is for a model. A script is tuned for the time of its whole job.")
    contender = comparison.contenders[0]
    if not contender.attach or contender.check != "auto":
        raise SettingError(("tune",), "needs to attach to the script and check it. Leave out `attach` and `check`.")
    if contender.source or contender.nodes > 1:
        raise SettingError(("tune",), "takes a command on one node, with no `ref` or `project`.")


def _runtimes(config: TuneConfig, comparison: Comparison) -> list[str]:
    known = [name for name, definition in definitions().items() if comparison.family in definition.families]
    names = [name.strip().lower() for name in config.runtimes]
    for name in names:
        if name not in known:
            raise SettingError(("tune", "runtimes"), f"unknown runtime {name!r}. {suggest(name, known)}")
    return names
