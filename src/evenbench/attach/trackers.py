"""Keeps a trial out of the user's experiment trackers, whatever the script asks for in its code.

Those that only write files, such as TensorBoard and a local MLflow store, are contained like any other file.
"""

from __future__ import annotations

import os
import sys
from functools import partial
from typing import Any

from evenbench.attach.containment.patching import may_be_training, note, refusal, settings, wrap, wrap_in
from evenbench.attach.imports import when_imported

TRACKIO_TARGETS = ("space_id", "server_url", "dataset_id", "bucket_id", "webhook_url")
LOCAL_STORES = ("", "file", "sqlite")
#: The first words of the methods by which the Hugging Face Hub is changed.
HUB_CHANGES = (
    "batch",
    "copy",
    "create",
    "delete",
    "merge",
    "move",
    "permanently",
    "preupload",
    "super",
    "update",
    "upload",
)


def install() -> None:
    if not settings:
        return
    os.environ.update(settings["tracker_switches"])  # Again, since the command may have set its own.
    wrap("wandb:init", partial(_with_arguments, "W&B", {"mode": "disabled"}))
    wrap("wandb:login", lambda *_, **__: True)
    for name in ("sweep", "agent"):
        wrap(f"wandb:{name}", _refuse_sweep)
    wrap("comet_ml:Experiment.__init__", partial(_with_arguments, "Comet", {"disabled": True}))
    wrap("comet_ml:start", partial(_with_arguments, "Comet", {"online": False}))
    for name in ("Run", "Model", "ModelVersion", "Project"):
        wrap(f"neptune:{name}.__init__", _start_neptune)
    wrap("neptune_scale:Run.__init__", partial(_with_arguments, "Neptune", {"mode": "disabled"}))
    wrap("clearml:Task.set_offline", lambda function, *_, **__: function(True))
    wrap("clearml:Task.init", partial(_with_arguments, "ClearML", {}))
    wrap("swanlab:init", partial(_with_arguments, "SwanLab", {"mode": "disabled"}))
    wrap("aim.sdk.base_run:BaseRun.__init__", _start_aim)
    wrap("trackio:init", _start_trackio)
    wrap("trackio:sync", lambda *_, **__: None)
    wrap("mlflow.tracking.registry:StoreRegistry.get_store_builder", _mlflow_builder)
    wrap(
        "mlflow.store.artifact.artifact_repository_registry:ArtifactRepositoryRegistry.get_artifact_repository",
        _artifacts,
    )
    when_imported("huggingface_hub.hf_api", _drop_hub_changes)
    # It would go on to read the repository that was never made.
    wrap("transformers.utils.hub:PushToHubMixin.push_to_hub", lambda *_, **__: _note("the Hugging Face Hub"))


def _note(tracker: str) -> None:
    note(f"sent nothing to {tracker}, so that is not in its time")


def _with_arguments(tracker: str, forced: dict[str, Any], function: Any, /, *arguments: Any, **options: Any) -> Any:
    """Call a function with those of the forced arguments that this version of it takes."""
    from inspect import signature

    _note(tracker)
    call = signature(function).bind(*arguments, **options)
    call.arguments.update({name: value for name, value in forced.items() if name in call.signature.parameters})
    return function(*call.args, **call.kwargs)


def _refuse_sweep(function: Any, /, *arguments: Any, **options: Any) -> Any:
    if may_be_training():
        raise refusal("a W&B sweep")
    return function(*arguments, **options)


def _start_neptune(function: Any, /, *arguments: Any, **options: Any) -> Any:
    if options.get("mode") == "read-only":
        return function(*arguments, **options)
    # A run that is kept in memory can't continue one on the server.
    return _with_arguments("Neptune", {"mode": "debug", "with_id": None}, function, *arguments, **options)


def _start_aim(function: Any, /, *arguments: Any, **options: Any) -> Any:
    if options.get("read_only"):
        return function(*arguments, **options)
    repository = f"{settings['folder']}/services/aim"
    os.makedirs(repository, exist_ok=True)
    return _with_arguments("Aim", {"repo": repository, "run_hash": None}, function, *arguments, **options)


def _start_trackio(function: Any, /, *arguments: Any, **options: Any) -> Any:
    for name in TRACKIO_TARGETS:
        os.environ.pop(f"TRACKIO_{name.upper()}", None)
    return _with_arguments("Trackio", dict.fromkeys(TRACKIO_TARGETS), function, *arguments, **options)


def _mlflow_builder(function: Any, registry: Any, store_uri: str) -> Any:
    """Return what makes MLflow's store of runs or of models: for a server, one in the trial's folder."""
    build_real = function(registry, store_uri)
    scheme = store_uri.partition(":")[0] if ":" in store_uri or store_uri.startswith("databricks") else ""
    if scheme in LOCAL_STORES or registry.group_name not in ("mlflow.tracking_store", "mlflow.model_registry_store"):
        return build_real

    def build(*arguments: Any, **options: Any) -> Any:
        _note("MLflow's server")
        os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
        folder = f"file://{settings['folder']}/services/mlflow"
        store = function(registry, folder)(store_uri=folder)
        _join_to_server(store, lambda: build_real(*arguments, **options))
        return store

    return build


def _join_to_server(store: Any, server: Any) -> None:
    """Let the trial's store stand in for the server's, whose runs, models and experiments a script may name."""
    refused = sys.modules["mlflow.exceptions"].MlflowException

    def read(function: Any, /, *arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except refused:
            return getattr(server(), function.__name__)(*arguments, **options)

    def write(function: Any, /, *arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except refused as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None  # The run is the server's.

    def in_experiment(function: Any, /, experiment_id: Any, *arguments: Any, **options: Any) -> Any:
        if experiment_id is not None and not store._has_experiment(str(experiment_id)):
            store._create_experiment_with_id(f"experiment {experiment_id}", str(experiment_id), None, [])
        return function(experiment_id, *arguments, **options)

    for name in ("get_run", "get_logged_model", "get_registered_model", "get_latest_versions", "get_model_version"):
        wrap_in(store, name, read)
    for name in ("get_model_version_by_alias", "get_model_version_download_uri"):
        wrap_in(store, name, read)
    for name in ("update_run_info", "log_batch", "log_metric", "log_param", "log_inputs", "log_outputs", "set_tag"):
        wrap_in(store, name, write)
    for name in ("get_experiment", "create_run"):
        wrap_in(store, name, in_experiment)


def _artifacts(function: Any, /, *arguments: Any, **options: Any) -> Any:
    repository = function(*arguments, **options)
    if "Local" not in type(repository).__name__:
        for name in ("log_artifact", "log_artifacts", "delete_artifacts"):
            wrap_in(repository, name, lambda *_, **__: _note("MLflow's server"))
    return repository


def _drop_hub_changes(hub: Any) -> None:
    for name in list(vars(hub.HfApi)):
        if name.partition("_")[0] in HUB_CHANGES:
            wrap_in(hub.HfApi, name, partial(_answer_for_hub, hub))
            if hasattr(hub, name):  # The module's functions are the methods of one client.
                setattr(hub, name, getattr(hub.api, name))


def _answer_for_hub(hub: Any, function: Any, client: Any, /, *arguments: Any, **options: Any) -> Any:
    """Return what the Hub would have, so that the script goes on."""
    _note("the Hugging Face Hub")
    repository = str(options.get("repo_id") or (arguments[0] if arguments else "model"))
    url = f"{client.endpoint}/{repository if '/' in repository else 'user/' + repository}"
    answer = None
    if function.__name__ == "create_repo":
        answer = hub.RepoUrl(url, endpoint=client.endpoint)
    elif function.__name__ in ("create_commit", "upload_file", "upload_folder"):
        oid = "0" * 40
        known = {"_endpoint": client.endpoint} if "_endpoint" in hub.CommitInfo.__dataclass_fields__ else {}
        answer = hub.CommitInfo(
            commit_url=f"{url}/commit/{oid}", commit_message="", commit_description="", oid=oid, **known
        )
    return client.run_as_future(lambda: answer) if options.get("run_as_future") else answer
