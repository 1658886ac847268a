"""Starts the server with each container's settings. Run it with scripts/check-deploy."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import files
from files import Container, require

BATON = sys.argv[1]
DATABASE = os.environ.get("BATON_TEST_DATABASE")
GRPC_ADDRESS, HTTP_ADDRESS = "127.0.0.1:18440", "127.0.0.1:18441"
PATIENCE_SECONDS = 30


def check_names(container: Container) -> None:
    """The server would ignore a variable that it does not know."""
    usage = subprocess.check_output([BATON, container.args[0], "--help"], env={}, text=True)
    known = re.findall(r"--[a-z-]+|BATON_[A-Z_]+", usage)
    flags = [arg.partition("=")[0] for arg in container.args if arg.startswith("--")]
    for name in flags + [name for name in container.env if name.startswith("BATON_")]:
        require(name in known, f"{container.name}: baton has no {name}")


def status(path: str, host: str = HTTP_ADDRESS) -> int:
    with closing(HTTPConnection(HTTP_ADDRESS, timeout=PATIENCE_SECONDS)) as connection:
        connection.request("GET", path, headers={"Host": host})
        return connection.getresponse().status


def check_hosts(container: Container) -> None:
    """The probes answer under any name, so they would not show a missing one."""
    path, port = "/v1/openapi.json", files.port(container.env, "BATON_HTTP_LISTEN")
    for host in container.host_names:
        require(status(path, f"{host}:{port}") == 200, f"{container.name}: {host} is refused")
    require(status(path, "other.test") == 403, f"{container.name}: any name is answered")


def check_probes(container: Container, server: subprocess.Popen[str]) -> None:
    for path in container.probe_paths.values():
        require(status(path) == 200, f"{container.name}: the server does not answer {path}")
    if readiness := container.probe_paths.get("readinessProbe"):
        server.terminate()
        # A signal gives no reply, so the probe itself is what shows that it has arrived.
        while (code := status(readiness)) == 200:
            pass
        require(code == 503, f"{container.name}: {readiness} gives {code} during the drain")
        liveness = container.probe_paths["livenessProbe"]
        require(status(liveness) == 200, f"{container.name}: {liveness} fails during the drain")


def check_start(container: Container, root: Path, keyring: Path) -> None:
    """`root` stands for the container's file system."""
    name = container.name
    require(container.env["BATON_DATA"] in container.writable_mounts, f"{name}: no data volume")
    require("BATON_DATABASE" in container.env, f"{name}: replicas need BATON_DATABASE")
    # On loopback the server would not ask for these.
    require(
        any(arg.startswith(("--allow-plaintext", "--tls-cert")) for arg in container.args),
        f"{name}: needs --allow-plaintext or --tls-cert",
    )
    for mount in container.secret_mounts:
        folder = root / mount.lstrip("/")
        folder.mkdir(parents=True)
        shutil.copy(keyring, folder)

    def rooted(setting: str) -> str:
        return re.sub(r"(^|=)/", lambda match: f"{match[1]}{root}/", setting)

    env = {key: rooted(value) for key, value in container.env.items() if key != "BATON_DATABASE"}
    env |= {"BATON_LISTEN": GRPC_ADDRESS, "BATON_HTTP_LISTEN": HTTP_ADDRESS}
    env |= {"BATON_DATABASE": DATABASE} if DATABASE else {}
    command = [BATON, *map(rooted, container.args)]
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as server:
        watchdog = threading.Timer(PATIENCE_SECONDS, server.kill)
        watchdog.start()
        try:
            log = ""
            for line in server.stderr or ():
                log += line
                if "serving" in line:
                    break
            require("serving" in log, f"{name}: the server did not start:\n{log}")
            check_hosts(container)
            check_probes(container, server)
        finally:
            watchdog.cancel()
            server.kill()
    print(f"{name} starts on {'PostgreSQL' if DATABASE else 'SQLite'}")


def main() -> None:
    image = files.image()
    replicas, pod = files.compose(image), files.kubernetes(image)
    for container in [image, *replicas, pod]:
        check_names(container)
    print("the files parse and fit their schemas, and their flags and variables exist")
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        # A database keeps to one keyring, so the one that Compose makes is also the pod's Secret.
        keyring = root / image.env["BATON_DATA"].lstrip("/") / "keyring.json"
        for container in [*replicas, pod]:
            check_start(container, root, keyring)


if __name__ == "__main__":
    main()
