"""Reads the deployment files, and checks them against their schemas and each other."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jsonschema
import kubernetes_validate  # type: ignore[import-untyped]
import yaml
from check_jsonschema.builtin_schemas import get_builtin_schema  # type: ignore[import-untyped]
from dockerfile_parse import DockerfileParser

DEPLOY = Path(__file__).resolve().parent.parent
KUBERNETES_VERSION = "1.31"
# Stands for whichever namespace the files are applied in.
NAMESPACE = "agents"


@dataclass
class Container:
    """What a container's `baton` is started with."""

    name: str
    args: list[str]
    env: dict[str, str]
    writable_mounts: list[str]
    host_names: list[str] = field(default_factory=list)
    secret_mounts: list[str] = field(default_factory=list)
    probe_paths: dict[str, str] = field(default_factory=dict)


def require(holds: object, fault: str) -> None:
    if not holds:
        raise SystemExit(f"scripts/check-deploy: {fault}")


def load(path: Path) -> Any:
    return yaml.safe_load(path.read_text(encoding="utf-8"))


def port(env: dict[str, str], variable: str) -> int:
    return int(env[variable].rpartition(":")[2])


def ports(env: dict[str, str]) -> set[int]:
    return {port(env, "BATON_LISTEN"), port(env, "BATON_HTTP_LISTEN")}


def image() -> Container:
    parser = DockerfileParser(str(DEPLOY / "Dockerfile"))
    # Later instructions replace earlier ones, and a new stage replaces them all.
    last: dict[str, str] = {}
    for step in parser.structure:
        if step["instruction"] == "FROM":
            last.clear()
        last[step["instruction"]] = step["value"]
    user = last.get("USER", "0").partition(":")[0]
    require(user.isdigit() and int(user), "the image's USER must be a number, and not 0")
    require(json.loads(last["ENTRYPOINT"]) == ["baton"], "the ENTRYPOINT is not baton")
    env = dict(parser.envs)
    require(set(map(int, last["EXPOSE"].split())) == ports(env), "EXPOSE has other ports")
    manifest = (DEPLOY.parent / "Cargo.toml").read_text(encoding="utf-8")
    [rust] = re.findall(r'^rust-version = "(.+)"', manifest, re.MULTILINE)
    require(parser.parent_images[0].startswith(f"rust:{rust}"), f"the image needs Rust {rust}")
    return Container("Dockerfile", json.loads(last["CMD"]), env, [])


def compose(base: Container) -> list[Container]:
    document = load(DEPLOY / "compose.yaml")
    jsonschema.validate(document, get_builtin_schema("vendor.compose-spec"))
    replicas = []
    for name, service in document["services"].items():
        mounts = dict(volume.split(":") for volume in service["volumes"])
        require(mounts.keys() <= document["volumes"].keys(), f"{name} has an unknown volume")
        if build := service.get("build"):
            dockerfile = (DEPLOY / build["context"] / build["dockerfile"]).resolve()
            require(dockerfile == DEPLOY / "Dockerfile", f"{name} builds another Dockerfile")
            env = base.env | service["environment"]
            published = {int(pair.rpartition(":")[2]) for pair in service["ports"]}
            require(published == ports(env), f"{name} publishes other ports than it serves")
            writable = list(mounts.values())
            replicas.append(Container(name, service["command"], env, writable, [name]))
    require(len(replicas) > 1, "compose.yaml has no replicas")
    return replicas


def pod_environment(entries: list[dict[str, Any]]) -> dict[str, str]:
    """As the kubelet does, this expands `$(NAME)` only if NAME came earlier."""
    env: dict[str, str] = {}
    for entry in entries:
        source = entry.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
        value = NAMESPACE if source == "metadata.namespace" else entry.get("value", "")
        env[entry["name"]] = re.sub(r"\$\((\w+)\)", lambda name: env.get(name[1], name[0]), value)
    return env


def service_names(service: str) -> list[str]:
    within = f"{service}.{NAMESPACE}"
    return [service, within, f"{within}.svc", f"{within}.svc.cluster.local"]


def kubernetes(base: Container) -> Container:
    folder = DEPLOY / "kubernetes"
    names = load(folder / "kustomization.yaml")["resources"]
    present = {path.name for path in folder.glob("*.yaml")} - {"kustomization.yaml"}
    require(set(names) == present, "kustomization.yaml does not list the files beside it")
    specs, hosts = {}, []
    for resource in (load(folder / name) for name in names):
        kubernetes_validate.validate(resource, KUBERNETES_VERSION, strict=True)
        specs[resource["kind"]] = resource["spec"]
        if resource["kind"] == "Service":
            hosts += service_names(resource["metadata"]["name"])

    pod = specs["Deployment"]["template"]
    selectors = [specs["Service"]["selector"]] + [
        specs[kind]["selector"]["matchLabels"] for kind in ("Deployment", "PodDisruptionBudget")
    ]
    labels = pod["metadata"]["labels"].items()
    require(all(each.items() <= labels for each in selectors), "a selector misses the pods")

    [container] = pod["spec"]["containers"]
    env = base.env | pod_environment(container["env"])
    named = {entry["name"]: entry["containerPort"] for entry in container["ports"]}
    targets = {named.get(entry["targetPort"]) for entry in specs["Service"]["ports"]}
    require(targets == ports(env), "the Service has other ports than the pods serve")
    probes = {key: value["httpGet"] for key, value in container.items() if key.endswith("Probe")}
    probed = {named.get(probe["port"]) for probe in probes.values()}
    require(probed == {port(env, "BATON_HTTP_LISTEN")}, "a probe misses the HTTP port")

    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}

    def mounts(kind: str) -> list[str]:
        every = container["volumeMounts"]
        return [mount["mountPath"] for mount in every if kind in volumes[mount["name"]]]

    paths = {key: probe["path"] for key, probe in probes.items()}
    return Container(
        "Deployment", container["args"], env, mounts("emptyDir"), hosts, mounts("secret"), paths
    )
