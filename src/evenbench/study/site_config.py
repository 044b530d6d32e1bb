"""The keys of each kind of site."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, JsonValue
from pydantic.json_schema import SkipJsonSchema

from evenbench.study.schema import PRICE, Config, Name, Text, Variable
from evenbench.util.redaction import redactor
from evenbench.workloads import Duration, Size

#: A file for each value of a Kubernetes site's `machine`.
MACHINES = Path(__file__).with_name("machines")


def _machine(name: str) -> str:
    known = sorted(path.stem for path in MACHINES.glob("*.yaml"))
    if name not in known:
        raise ValueError(f"must be one of {', '.join(known)}")
    return name


def _word(text: str) -> str:
    if not text.isprintable() or text.startswith("-"):
        raise ValueError("must be on one line, and not begin with a dash")
    return text


def _option(text: str) -> str:
    if not re.fullmatch(r"--[a-z-]+(=.*)?", text) or not text.isprintable():
        raise ValueError("must have the form --name or --name=value")
    if text.partition("=")[0] in ("--job-name", "--clusters", "--array", "--chdir", "--output", "--export", "--wait"):
        raise ValueError("evenbench would lose track of the job with that option. Leave it out")
    return text


def _without_secrets(text: str) -> str:
    if redactor.redact(text, typed=True) != text:
        raise ValueError("it holds a secret, which would show in a command line. Use `env` or `secrets` for it")
    return text


def _volume(fields: dict[str, Any]) -> dict[str, Any]:
    if not str(fields.get("mount")).startswith("/") or len(fields.keys() - {"mount", "read_only"}) != 1:
        raise ValueError("needs a `mount` and one source, as in {mount: /data, claim: my-claim}")
    return fields


def _pod(parts: dict[str, Any]) -> dict[str, Any]:
    if parts.keys() - {"metadata", "spec", "container"}:
        raise ValueError("takes only `metadata`, `spec` and `container`")
    return parts


Word = Annotated[Name, AfterValidator(_word)]
Nodes = Annotated[int, Field(ge=1, le=4096)]


class SiteConfig(Config):
    name: Word = "local"
    kind: Literal["local", "ssh", "slurm", "kubernetes", "skypilot"] = "local"
    price: Text | None = Field(None, description=f"Of all its nodes together. {PRICE}, which is one node's")
    cloud: Word | None = Field(None, description="With `instance`, to look the price up")
    instance: Word | None = None
    region: Word | None = None
    spot: bool = False
    accelerator: Word | None = Field(None, description="GPUs attached to a GCP machine, such as T4:1")
    gpu_memory: Size | None = Field(None, description="Of one GPU, to choose a size that fits")

    @property
    def node_count(self) -> int:
        return int(getattr(self, "nodes", 1))

    @property
    def has_gpus(self) -> bool:
        return str(getattr(self, "gpus", None) or 0) != "0"

    @property
    def gpu_count(self) -> int:
        """The GPUs of each node. Slurm takes a type with no count as one."""
        count = str(getattr(self, "gpus", None) or 0).rpartition(":")[2]
        return int(count) if count.isdecimal() else 1

    @property
    def in_place(self) -> bool:
        """True if it sees this machine's files, so that nothing need be shipped."""
        return self.kind == "local"


class RemoteSiteConfig(SiteConfig):
    python: Word = Field("python3", description="The interpreter there")
    home: Word | None = Field(None, description="evenbench's cache there")
    env: dict[Name, Text] = Field({}, description="Environment variables")
    secrets: list[Variable] = Field([], description="Variables of this machine to pass on, such as HF_TOKEN")
    wait: Duration = Field(600, description="How long to wait for a job that can't start, or a lost connection")


class SshConfig(RemoteSiteConfig):
    host: Word | None = Field(None, description="As ssh takes it. For an ssh site, by default its name")
    ssh_config: Word | None = Field(None, description="A file in place of ~/.ssh/config")
    setup: Annotated[Text, AfterValidator(_without_secrets)] | None = Field(
        None, description="Lines for a login shell to run first, such as `module load`"
    )


class ClusterConfig(RemoteSiteConfig):
    nodes: Nodes = 1
    node: Word | None = Field(None, description="The one node to run on")
    exclude: list[Word] = Field([], description="Nodes to leave out")
    #: Set by `each_node`, on the sites that it makes of this one.
    cluster: SkipJsonSchema[str | None] = None

    @property
    def is_joint(self) -> bool:
        return bool(self.cluster and not self.node)

    @property
    def is_peer(self) -> bool:
        """True for one of the sites that `each_node` makes of a cluster's nodes."""
        return bool(self.cluster and self.node)


class SlurmConfig(SshConfig, ClusterConfig):
    partition: Word | None = None
    account: Word | None = None
    gpus: Word | None = Field(None, description="For each node, such as 4 or a100:4")
    cpus: int | None = Field(None, ge=1, description="For each node; by default whole nodes")
    memory: Size | None = Field(None, description="For each node")
    time: Duration | None = Field(None, description="The job's time limit")
    options: list[Annotated[Name, AfterValidator(_option)]] = Field([], description="More of sbatch's options")

    @property
    def in_place(self) -> bool:
        return self.host is None


class KubernetesConfig(ClusterConfig):
    image: Word = Field("python:3.12", description="Any with Python and pip, or one that `evenbench export` made")
    context: Word | None = None
    namespace: Word | None = None
    gpus: int = Field(0, ge=0, description="For each node")
    gpu_resource: Word = "nvidia.com/gpu"
    cpus: int | None = Field(None, ge=1, description="For each node")
    memory: Size | None = Field(None, description="For each node")
    time: Duration | None = Field(None, description="The job's time limit")
    node_selector: dict[Name, Text] = {}
    tolerations: list[dict[str, JsonValue]] = Field([], description="As a pod's spec has them")
    volumes: list[Annotated[dict[str, JsonValue], AfterValidator(_volume)]] = Field(
        [], description="Each a `mount`, and a `claim`, a `host_path` or a source as a pod's spec has it"
    )
    queue: Word | None = Field(None, description="A Kueue LocalQueue")
    service_account: Word | None = None
    pull_secrets: list[Word] = []
    pod: Annotated[dict[str, dict[str, JsonValue]], AfterValidator(_pod)] = Field(
        {}, description="More of the pod's `metadata` and `spec`, and of its `container`"
    )
    setup: Annotated[Text, AfterValidator(_without_secrets)] | None = Field(
        None, description="Lines for bash to run first"
    )
    machine: Annotated[Name, AfterValidator(_machine)] | None = Field(
        None, description="Such as a3-mega. Sets the keys that it needs on GKE"
    )
    rdma: bool | dict[Name, Annotated[int, Field(ge=1)]] = Field(
        True, description="Ask for the nodes' fast network. Or its resources, such as {vpc.amazonaws.com/efa: 32}"
    )
    jobset: bool | None = Field(None, description="For several nodes; by default, if the cluster has it")


class SkyPilotConfig(RemoteSiteConfig):
    cloud: Word = Field(description="Name one, such as aws")
    instance: Word = Field(description="Name one, such as g5.xlarge, so that its price is known beforehand")
    nodes: Nodes = 1
    max_usd: float | None = Field(None, gt=0, description="By default: the budget, durations, `wait` and 90 minutes")
    disk: Size | None = None
    image: Word | None = Field(None, description="SkyPilot's image_id")
    rdma: bool = Field(True, description="For several nodes, ask for the fast network where the instance has one")


KINDS: dict[str, type[SiteConfig]] = {
    "local": SiteConfig,
    "ssh": SshConfig,
    "slurm": SlurmConfig,
    "kubernetes": KubernetesConfig,
    "skypilot": SkyPilotConfig,
}


def stored_site(fields: dict[str, Any]) -> SiteConfig:
    return KINDS[fields["kind"]].model_validate(fields)
