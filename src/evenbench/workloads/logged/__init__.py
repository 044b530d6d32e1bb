"""Any framework's own training command, measured by what it prints."""

from evenbench.workloads.logged.workload import LoggedSettings, LoggedTraining

WORKLOADS = [
    LoggedTraining(
        "logged-training",
        "Your `command` in NeMo, Megatron, MaxText or the like, read as `analyze` does",
        "pretrain",
        LoggedSettings,
        quality_metric="loss",
        contenders=(),
        path_keys=("model",),
    )
]
