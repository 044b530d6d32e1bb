"""Stands in for ssh, Slurm's clients and kubectl, for a cluster of any size. Run as: PROGRAM ARGUMENT...

Its nodes run nothing. A job lasts `job_s`, and then has a copy of a finished run's records. The settings and the state
are in the folder that SIMULATED_CLUSTER names.
"""

import base64
import fcntl
import io
import json
import os
import re
import shutil
import sys
import tarfile
import time
from pathlib import Path

FOLDER = Path(os.environ["SIMULATED_CLUSTER"])
SETTINGS = json.loads((FOLDER / "settings.json").read_text())
NODES = [f"n{number:03}" for number in range(SETTINGS["nodes"])]
SUBMIT_LIMIT = """sbatch: error: QOSMaxSubmitJobPerUserLimit
sbatch: error: Batch job submission failed: Job violates accounting/QOS policy (job submit limit, user's size and/or \
time limits)"""


def flag(name):
    return next((word.partition("=")[2] for word in sys.argv if word.startswith(f"--{name}=")), None)


def write_records(site, node, target):
    shutil.copytree(FOLDER / ("broken" if node in SETTINGS.get("broken", ()) else "sound"), target, dirs_exist_ok=True)
    manifest = json.loads((target / "run.json").read_text())
    for comparison in manifest["plan"]["comparisons"]:
        comparison["site"] = site
    (target / "run.json").write_text(json.dumps(manifest))


def has_ended(job):
    return time.time() > job["began"] + SETTINGS["job_s"]


def ssh(state):
    if "-G" not in sys.argv:
        state["logins"] = state.get("logins", 0) + 1
        if state["logins"] <= SETTINGS.get("turned_away", 0):
            return "kex_exchange_identification: read: Connection reset by peer"
        return ["sh", "-c", sys.argv[-1]]
    return None


def advance(state):
    for job in state["jobs"].values():
        if job["state"] == "RUNNING" and has_ended(job):
            job["state"] = "NODE_FAIL" if job["node"] in SETTINGS.get("dying", ()) else "COMPLETED"
            if job["state"] == "COMPLETED":
                site = json.loads(Path(job["folder"], "errand.json").read_text())["site"]
                write_records(site, job["node"], Path(job["folder"], "run"))


def sinfo(_):
    for node in NODES:
        print(f"{node}|main*|{'down*' if node in SETTINGS.get('down', ()) else 'idle'}|(null)|none")


def sbatch(state):
    advance(state)
    if sum(job["state"] == "RUNNING" for job in state["jobs"].values()) >= SETTINGS.get("submit_limit", 10**6):
        return SUBMIT_LIMIT
    if "--test-only" not in sys.argv:
        job = {"name": flag("job-name"), "node": flag("nodelist"), "folder": os.getcwd(), "began": time.time()}
        state["jobs"][str(len(state["jobs"]) + 1)] = job | {"state": "RUNNING"}
        if len(state["jobs"]) <= SETTINGS.get("unanswered", 0):
            return "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
    return None


def squeue(state):
    advance(state)
    for number, job in state["jobs"].items():
        if flag("name") in (None, job["name"]):
            print(f"{number}|{job['state']}|None|{job['name']}")


def scancel(state):
    for number in filter(str.isdecimal, sys.argv):
        state["jobs"][number]["state"] = "CANCELLED"


def node_object(name):
    ready = {"type": "Ready", "status": "Unknown" if name in SETTINGS.get("down", ()) else "True"}
    status = {"conditions": [ready], "allocatable": SETTINGS.get("allocatable", {})}
    return {"metadata": {"name": name}, "spec": {}, "status": status}


def pod_of(job):
    container = {"name": "evenbench", "state": {"terminated": {"exitCode": 0}} if has_ended(job) else {"running": {}}}
    conditions = [{"type": kind, "status": "True"} for kind in ("Ready", "ContainersReady")]
    phase = "Succeeded" if has_ended(job) else "Running"
    status = {"phase": phase, "containerStatuses": [container], "conditions": conditions}
    template = job["spec"]["template"]
    for index in range(job["spec"].get("parallelism", 1)):
        annotations = {"batch.kubernetes.io/job-completion-index": str(index)}
        metadata = template["metadata"] | {"name": f"{job['metadata']['name']}.{index}", "annotations": annotations}
        yield {"kind": "Pod", "metadata": metadata, "spec": template["spec"], "status": status}


def is_selected(item):
    label, values = re.fullmatch(r"(\S+?)(?:=| in \()(.*?)\)?", flag("selector")).groups()
    return item["metadata"]["labels"].get(label) in values.split(",")


def create(state):
    text = sys.stdin.read()
    refusals = []
    while text and "--dry-run=server" not in sys.argv:
        item, end = json.JSONDecoder().raw_decode(text)
        text = text[end:]
        jobs = sum(other["kind"] == "Job" for other in state["objects"].values())
        if item["kind"] == "Job" and jobs >= SETTINGS.get("submit_limit", 10**6):
            refusals.append(f"Error from server (Forbidden): exceeded quota: q, used: count/jobs.batch={jobs}")
            continue
        item.pop("binaryData", None)
        state["objects"][f"{item['kind']}/{item['metadata']['name']}"] = item | {"began": time.time(), "bytes": end}
        if item["kind"] == "Job":
            state["last_job"] = item
        stored = sum(other["bytes"] for other in state["objects"].values())
        state["most_bytes"] = max(state.get("most_bytes", 0), stored)
    return "\n".join(refusals) or None


def print_log(job):
    pod = job["spec"]["template"]["spec"]
    identity = [entry["value"] for entry in pod["containers"][0]["env"] if entry["name"] == "EVENBENCH_IDENTITY"]
    site = json.loads(identity[0])["site"] if identity else SETTINGS["name"]
    write_records(site, site.partition("/")[2], FOLDER / "log")
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        files = [path for path in (FOLDER / "log").rglob("[!.]*") if path.is_file()]
        for path in sorted(files, key=lambda path: path.name == "results.json"):
            archive.add(path, path.relative_to(FOLDER / "log"))
    shutil.rmtree(FOLDER / "log")
    print("evenbench-records", base64.b64encode(stream.getvalue()).decode())
    print("evenbench-state", json.dumps({"state": "done", "words": ""}))


def kubectl(state):
    verb, kind, *rest = *(word for word in sys.argv[2:] if not word.startswith("-")), "", ""
    objects = state["objects"]
    if verb == "exec":
        return [sys.executable, *sys.argv[sys.argv.index("--") + 2 :]]
    if verb == "config":
        print(json.dumps({"contexts": [{"name": "simulated", "context": {}}]}))
    elif verb == "create" and kind == "secret":
        objects[f"Secret/{rest[1]}"] = {"kind": "Secret", "metadata": {"labels": {}}, "bytes": len(sys.stdin.read())}
    elif verb == "create":
        return create(state)
    elif verb == "delete" and kind == "secret":
        objects.pop(f"Secret/{rest[0]}", None)
    elif verb == "delete":
        state["objects"] = {name: item for name, item in objects.items() if not is_selected(item)}
    elif verb == "logs":
        print_log(objects[f"Job/{kind.rpartition('.')[0]}"])
    elif kind == "namespace":
        print(json.dumps({"metadata": {"labels": SETTINGS.get("namespace_labels", {})}}))
    elif verb == "get":
        items = [node_object(name) for name in NODES] if kind == "nodes" else []
        if "jobs" in kind:
            items = [item for item in objects.values() if item["kind"] == "Job" and is_selected(item)]
        if "pods" in kind:
            items += [pod for job in items for pod in pod_of(job)]
        print(json.dumps({"items": items}))
    return None


def main():
    """Each client returns its error, or a command that takes its place, or nothing."""
    with (FOLDER / "calls").open("a") as calls:
        calls.write(json.dumps([time.time(), *(word[:200] for word in sys.argv[1:])]) + "\n")
    with (FOLDER / "state.json").open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        state = json.loads(file.read() or '{"jobs": {}, "objects": {}}')
        outcome = globals()[sys.argv[1]](state)
        file.truncate(0)
        json.dump(state, file)
    if isinstance(outcome, list):
        os.execvp(outcome[0], outcome)
    sys.exit(outcome)


if __name__ == "__main__":
    main()
