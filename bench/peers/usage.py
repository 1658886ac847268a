"""What a process has used, as Linux counts it over all its threads."""

import os
from pathlib import Path


def cpu_seconds(pid: int) -> float:
    # The fields follow the program's name, which may hold spaces.
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user, system = map(int, fields[11:13])
    return (user + system) / os.sysconf("SC_CLK_TCK")


def written_bytes(pid: int) -> int:
    """What it has sent to the disk."""
    return int(Path(f"/proc/{pid}/io").read_text().partition("\nwrite_bytes:")[2].split()[0])


def peak_mib(pid: int) -> float:
    return _mib(pid, "VmHWM:")


def resident_mib(pid: int) -> float:
    return _mib(pid, "VmRSS:")


def _mib(pid: int, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(field)[2].split()[0]) / 1024
