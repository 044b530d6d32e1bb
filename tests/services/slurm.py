import shutil
from contextlib import contextmanager

from services import await_success, enclosure, require, sh

CONFIG = """
ClusterName=test
SlurmctldHost=node1(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile={folder}/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=gpu
NodeName=n[1-2] NodeHostname=node1 NodeAddr=127.0.0.1 Port=[7001-7002] CPUs=2 RealMemory=4000 Gres=gpu:1
PartitionName=main Nodes=ALL Default=YES MaxTime=60
PartitionName=urgent Nodes=ALL PriorityTier=9
"""


@contextmanager
def slurm():
    """Yield the folder of its clients. Its two nodes have no network."""
    require("slurmctld", "slurmd", "sbatch")
    with enclosure() as cluster:
        folder = cluster.folder
        variable = f"SLURM_CONF={folder}/slurm.conf"
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
        (folder / "gres.conf").write_text("Name=gpu File=/run/gpu0\n")
        sh(*cluster.inside("mknod", "/run/gpu0", "c", "1", "3"))
        for daemon in (["slurmctld"], ["slurmd", "-N", "n1"], ["slurmd", "-N", "n2"]):
            cluster.start("env", variable, *daemon, "-D")
        for client in ("sbatch", "squeue", "scancel", "scontrol", "sinfo"):
            cluster.add_client(shutil.which(client), variable)
        await_success("sh", "-c", f"{folder}/bin/sinfo -h -p main -t idle -o %D | grep -x 2")
        yield folder / "bin"
