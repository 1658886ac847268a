"""How each language's program is run, once scripts/test-sdks has built it."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
JAVA = ROOT / "clients/java/target"

PROGRAMS = {
    "python": [sys.executable, "-u", ROOT / "tests/conformance/programs/python.py"],
    "typescript": ["node", ROOT / "clients/typescript/build/conformance/main.js"],
    "go": [ROOT / "target/sdks/conformance-go"],
    "java": [
        "java",
        "-XX:TieredStopAtLevel=1",
        "-cp",
        f"{JAVA}/classes:{JAVA}/test-classes:{JAVA}/dependency/*",
        "dev.baton.conformance.Main",
    ],
    "rust": [ROOT / "target/sdks/conformance-rust"],
}
TITLES = {
    "python": "Python",
    "typescript": "TypeScript",
    "go": "Go",
    "java": "Java",
    "rust": "Rust",
}
CHOSEN = os.environ.get("SDK_LANGUAGES", "").split() or list(PROGRAMS)
