"""One node of a study on several: `one_of_several_nodes.py STUDY NODES NODE LEADER`. The first stores the run."""

import json
import sys
from contextlib import closing
from pathlib import Path

from evenbench.engine.multinode.coordinator import NodeCoordinator
from evenbench.engine.multinode.node_worker import follow
from evenbench.pipeline.local_run import complete_here, manifest_for
from evenbench.pipeline.schedule import prepare_run
from evenbench.store.run_folder import RunFolder
from evenbench.study.document import Document
from evenbench.study.plan import make_plan
from evenbench.util.progress import Progress

TOKEN = "links"
study, nodes, node, leader = json.loads(Path(sys.argv[1]).read_text()), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
plan = make_plan(Document(study | {"sites": [{"name": "lab"}], "params": {}}, "links", Path.cwd()), nodes)
run = RunFolder.create(manifest_for(plan), Path(f"node-{node}" if node else "run"))
if node:
    follow(prepare_run(run, Progress()), node, leader, TOKEN)
else:
    with closing(NodeCoordinator(nodes, TOKEN)) as coordinator:
        complete_here(run, Progress(), coordinator)
