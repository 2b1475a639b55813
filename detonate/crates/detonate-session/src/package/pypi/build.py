"""Builds a source archive inside the sandbox and installs it: build.py STEM SITE BIN.

STEM.source is the archive, STEM.json its recipe, and STEM.env holds what the build requires.
"""

from __future__ import annotations

import contextlib
import functools
import glob
import importlib
import json
import os
import shutil
import site
import sys
import tarfile
import tempfile
import zipfile
from typing import Any


def build(stem: str) -> str:
    """Calls the archive's build backend, as PEP 517 describes. Returns the wheel's path."""
    with open(f"{stem}.json", encoding="utf-8") as file:
        recipe = json.load(file)
    archive, work, out = f"{stem}.source", tempfile.mkdtemp(), tempfile.mkdtemp()
    if zipfile.is_zipfile(archive):
        shutil.unpack_archive(archive, work, "zip")
    else:
        with tarfile.open(archive) as tar:
            for member in tar:
                # A link that leads nowhere in the sandbox need not stop the build.
                with contextlib.suppress(OSError, tarfile.TarError):
                    tar.extract(member, work)
    os.chdir(os.path.dirname(glob.glob(f"{work}/*/PKG-INFO")[0]))

    requirements = f"{stem}.env"
    sys.path[:0] = [*map(os.path.abspath, recipe["backend_path"]), requirements]
    site.addsitedir(requirements)
    os.environ["PYTHONPATH"] = requirements
    os.environ["PATH"] = f"{requirements}/bin:{os.environ['PATH']}"
    module, _, attributes = recipe["backend"].partition(":")
    names = [name for name in attributes.split(".") if name]
    backend: Any = functools.reduce(getattr, names, importlib.import_module(module))
    return os.path.join(out, backend.build_wheel(out))


def install(wheel: str, packages: str, programs: str) -> None:
    """Unpacks the wheel over its stand-in, which already made the entry points."""
    with zipfile.ZipFile(wheel) as zipped:
        zipped.extractall(packages)
    for library in glob.glob(f"{packages}/*.data/*lib"):
        shutil.copytree(library, packages, dirs_exist_ok=True)
    for script in glob.glob(f"{packages}/*.data/scripts/*"):
        os.chmod(shutil.copy(script, programs), 0o755)


def main() -> None:
    """Builds, then installs."""
    stem, packages, programs = sys.argv[1:]
    install(build(stem), packages, programs)


main()
