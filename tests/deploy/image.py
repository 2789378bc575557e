"""Follows the Dockerfile with no container engine, under a folder that stands in for the root."""

import json
import os
import re
import shlex
import shutil
import sys

from tests.deploy.tools import ROOT, output

_PATHS = re.compile(r"(?<![\w/])(/src|/opt/stream-app|/var/lib/stream-app)\b")
_NEED_ROOT = ("apt-get", "useradd")
# How this machine reaches its package index.
_INHERITED = re.compile(r"HOME$|PIP_|SSL_|REQUESTS_CA|.*_proxy$", re.IGNORECASE)


def instructions():
    text = re.sub(r"\\\n\s*", "", (ROOT / "Dockerfile").read_text())
    return re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE)


def final(keyword):
    return [argument for each, argument in instructions() if each == keyword][-1]


class Image:
    def __init__(self, directory):
        self.root, self._context = directory / "root", directory / "context"
        self._base = directory / "python"
        output(sys.executable, "-m", "venv", self._base)
        self._fill_context()
        for keyword, argument in instructions():
            if step := getattr(self, f"_{keyword.lower()}", None):
                step(self.placed(argument))
        self.entrypoint = json.loads(final("ENTRYPOINT"))
        self.healthcheck = json.loads(self.placed(final("HEALTHCHECK").partition(" CMD ")[2]))

    def placed(self, text):
        return _PATHS.sub(rf"{self.root}\1", text)

    def _fill_context(self):
        everything, *rules = (ROOT / ".dockerignore").read_text().split()
        assert everything == "*"
        for name in (rule[1:] for rule in rules if rule.startswith("!")):
            _copy(ROOT / name, self._context / name)

    def _from(self, _):
        self.env = {"PATH": f"{self._base}/bin:/usr/bin:/bin"}
        self._directory = self.root

    def _env(self, argument):
        pairs = shlex.split(argument.replace("$PATH", self.env["PATH"]))
        self.env |= dict(pair.split("=", 1) for pair in pairs)

    def _workdir(self, argument):
        self._directory = self.root / argument
        self._directory.mkdir(parents=True, exist_ok=True)

    def _run(self, command):
        if not command.startswith(_NEED_ROOT):
            inherited = {k: v for k, v in os.environ.items() if _INHERITED.match(k)}
            output("/bin/sh", "-c", command, cwd=self._directory, env=inherited | self.env)

    def _copy(self, argument):
        *sources, target = argument.split()
        if sources[0].startswith("--from"):
            assert sources[1:] == [target]
            shutil.rmtree(self.root / "src")
            # Layers do not keep modification times exactly.
            for path in self.root.glob("opt/**/stream_app/**/*.py"):
                os.utime(path, (0, int(path.stat().st_mtime)))
            return
        for name in sources:
            _copy(self._context / name, self._directory / (name if target == "./" else target))


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy2(source, target)
