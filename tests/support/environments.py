"""Virtual environments of other Pythons and other versions, made with uv."""

import os
import shutil
import subprocess
import sys

from making import ROOT


def uv(*arguments, **environment):
    command = [sys.executable, "-m", "uv", "--quiet", *arguments]
    subprocess.run(command, env=os.environ | environment, check=True)


def make_environment(folder, python):
    """`python` is a version or a path. uv takes it from PATH or pyenv, or else downloads it."""
    uv("venv", "--clear", "--no-project", "--python", python, folder, PYENV_VERSION=python)
    return folder.absolute() / "bin/python"


def copy_checkout(folder):
    """The files that a fresh clone has, so that a build leaves nothing in the real one."""
    made = shutil.ignore_patterns(
        ".git", ".venv", ".*_cache", ".hypothesis", "__pycache__", "*.so", "*.egg-info"
    )
    outputs = ("build", "dist", "runs", "bundles", "outputs", "demo", "mined")

    def ignored(parent, names):
        at_top = [name for name in names if parent == str(ROOT) and name.startswith(outputs)]
        return {*made(parent, names), *at_top}

    return shutil.copytree(ROOT, folder, ignore=ignored).absolute()
