"""Peers have version pins of their own, so they are installed apart, under `.cache`."""

import json
import subprocess
import sys
from pathlib import Path

_CACHE = Path(__file__).resolve().parents[2] / ".cache"


def python_with(name, packages):
    home = _CACHE / name
    python, receipt = home / "bin" / "python", home / "installed.json"
    if not receipt.exists() or json.loads(receipt.read_text()) != packages:
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True, stdout=2)
        receipt.write_text(json.dumps(packages))
    return python
