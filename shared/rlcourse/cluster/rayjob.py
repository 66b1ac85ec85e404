"""A KubeRay RayJob that trains one run. It names a Kubernetes secret, and holds none."""

import re
import shlex
from typing import Any

import yaml

from rlcourse.base import workspace
from rlcourse.base.errors import BadInput
from rlcourse.cluster.placement import Placement
from rlcourse.cluster.session import SILENT
from rlcourse.runs.records import Spec

RAY_VERSION, SECRET = "2.61.0", "rlcourse"


def manifest(spec: Spec, name: str, placement: Placement, image: str, claim: str | None) -> str:
    """With a `claim`, that volume is mounted at the data store's path."""
    store = placement.data_store or ""
    in_s3 = store.lower().startswith("s3://")
    if not (in_s3 and not claim) and not (claim and store.startswith("/")):
        raise BadInput(
            "A pod's disk goes with the pod. Give --data-store s3://BUCKET/PREFIX, or --data-store /PATH with --claim."
        )
    words = [word for line in spec.command() for word in line]
    words += ["--address", "auto", "--transport", placement.transport, "--data-store", store]
    for word in words:
        if shlex.quote(word) != word:  # KubeRay passes the command through two shells
            raise BadInput(f"A RayJob's command cannot hold {word!r}. Use letters, digits and -_./: alone.")
    variables = SILENT | {"RLCOURSE_PLAIN": "1", "AWS_ENDPOINT_URL": placement.s3_endpoint}
    if placement.transport == "redis":
        from rlcourse.cluster.pubsub import Server

        if not workspace.variable("RLCOURSE_REDIS_URL"):
            raise BadInput("Set RLCOURSE_REDIS_URL to Redis's address as the pods see it, such as redis://redis:6379.")
        variables["RLCOURSE_REDIS_URL"] = Server.named_by_variables().url

    def pod(role: str, cpus: int, memory: str) -> dict[str, Any]:
        size = {"cpu": str(cpus), "memory": memory}
        container: dict[str, Any] = {
            "name": role,
            "image": image,
            "resources": {"requests": size, "limits": dict(size)},
        }
        container["env"] = [{"name": name, "value": value} for name, value in variables.items() if value]
        volumes = {}
        if role == "head" and (in_s3 or placement.transport == "redis"):
            container["envFrom"] = [{"secretRef": {"name": SECRET}}]
        if role == "head" and claim:
            container["volumeMounts"] = [{"name": "runs", "mountPath": store}]
            volumes = {"volumes": [{"name": "runs", "persistentVolumeClaim": {"claimName": claim}}]}
        return {"spec": {"containers": [container]} | volumes}

    count = spec.settings["workers"]
    workers = {"groupName": "workers", "replicas": count, "minReplicas": count, "maxReplicas": count}
    cluster = {
        "rayVersion": RAY_VERSION,
        "authOptions": {"mode": "token"},  # KubeRay makes up the token
        "headGroupSpec": {"rayStartParams": {"num-cpus": "0"}, "template": pod("head", 2, "4Gi")},  # for the learner
        "workerGroupSpecs": [workers | {"rayStartParams": {}, "template": pod("worker", 1, "2Gi")}],
    }
    job = {
        "entrypoint": " ".join(words),
        "shutdownAfterJobFinishes": True,
        "backoffLimit": 2,
        "rayClusterSpec": cluster,
    }
    metadata = {"name": "rl-" + re.sub("[^a-z0-9]+", "-", name.lower())[-44:].strip("-")}  # KubeRay allows 47 letters
    return yaml.safe_dump(
        {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": metadata, "spec": job}, sort_keys=False
    )
