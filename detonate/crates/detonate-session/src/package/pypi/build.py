"""Builds a source archive or a project in the sandbox, and installs it: build.py STEM SITE BIN.

STEM.json holds what is known of the source, and STEM.env what its build requires. If that turns out
to be too little, all that is known now goes to STEM.learned, and the caller fetches again.
"""

from __future__ import annotations

import contextlib
import functools
import glob
import importlib
import importlib.metadata
import json
import os
import re
import shutil
import site
import sys
import tarfile
import tempfile
import zipfile
from typing import Any


def enter(location: str) -> None:
    """Changes to the source's folder, unpacking it first if it is an archive."""
    if os.path.isdir(location):
        os.chdir(location)
        if not os.path.exists(".git"):
            os.environ["SETUPTOOLS_SCM_PRETEND_VERSION"] = "0"
        return
    work = tempfile.mkdtemp()
    if zipfile.is_zipfile(location):
        shutil.unpack_archive(location, work, "zip")
    else:
        with tarfile.open(location) as tar:
            for member in tar:
                # A link that leads nowhere in the sandbox need not stop the build.
                with contextlib.suppress(OSError, tarfile.TarError):
                    tar.extract(member, work)
    os.chdir(os.path.dirname(glob.glob(f"{work}/*/PKG-INFO")[0]))


def load_backend(source: dict[str, Any], requirements: str) -> Any:
    """Imports the build backend, as PEP 517 describes."""
    # The working folder is not on the backend's path unless the project puts it there.
    sys.path[:1] = [*map(os.path.abspath, source["backend_path"]), requirements]
    site.addsitedir(requirements)
    os.environ["PYTHONPATH"] = requirements
    os.environ["PATH"] = f"{requirements}/bin:{os.environ['PATH']}"
    module, _, attributes = source["backend"].partition(":")
    names = [name for name in attributes.split(".") if name]
    return functools.reduce(getattr, names, importlib.import_module(module))


def names_of(requirements: list[str]) -> set[str]:
    """The normalised names of those that no extra has to ask for."""
    plain = (line for line in requirements if "extra ==" not in line)
    return {re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", line)[0]).lower() for line in plain}


def unforeseen(wheel: str, source: dict[str, Any]) -> dict[str, Any]:
    """What the wheel needs or offers, if that is more than its stand-in said."""
    built = next(iter(importlib.metadata.distributions(path=[wheel])), None)
    if built is None:
        return {}
    with zipfile.ZipFile(wheel) as zipped:
        found = (re.fullmatch(r"[^/]+\.data/scripts/([^/]+)", name) for name in zipped.namelist())
        programs = [match[1] for match in found if match]
    scripts = {it.name: it.value for it in built.entry_points if it.group == "console_scripts"}
    requires = built.requires or []
    offers_more = {*scripts, *programs} - {*source["scripts"], *source["programs"]}
    if not names_of(requires) - names_of(source["requires"]) and not (
        offers_more and source["is_main"]
    ):
        return {}
    return {
        "requires": list(dict.fromkeys(source["requires"] + requires)),
        "extras": built.metadata.get_all("Provides-Extra", []),
        "scripts": scripts,
        "programs": programs,
    }


def install(wheel: str, stand_in: str, packages: str, programs: str) -> None:
    """Unpacks the wheel over its stand-in, which already made the entry points."""
    with zipfile.ZipFile(wheel) as zipped:
        if any(".dist-info/" in name for name in zipped.namelist()):
            shutil.rmtree(stand_in, ignore_errors=True)
        zipped.extractall(packages)
    for library in glob.glob(f"{packages}/*.data/*lib"):
        shutil.copytree(library, packages, dirs_exist_ok=True)
    for script in glob.glob(f"{packages}/*.data/scripts/*"):
        target = os.path.join(programs, os.path.basename(script))
        with open(script, "rb") as original, open(target, "wb") as copy:
            copy.write(re.sub(rb"\A#!python\w*", b"#!/usr/bin/env python3", original.read()))
        os.chmod(target, 0o755)


def main() -> None:
    """Builds, then installs."""
    stem, packages, programs = sys.argv[1:]
    del sys.argv[1:]
    with open(f"{stem}.json", encoding="utf-8") as file:
        source = json.load(file)
    enter(source["location"])
    backend = load_backend(source, f"{stem}.env")
    asked: list[str] = getattr(backend, "get_requires_for_build_wheel", list)()
    if more := [line for line in asked if line not in source["build_requires"]]:
        learned = {"build_requires": source["build_requires"] + more}
    else:
        out = tempfile.mkdtemp()
        wheel = os.path.join(out, backend.build_wheel(out))
        learned = unforeseen(wheel, source)
        install(wheel, f"{packages}/{os.path.basename(stem)}.dist-info", packages, programs)
    if learned:
        with open(f"{stem}.learned", "w", encoding="utf-8") as file:
            json.dump({**source, **learned}, file)


main()
