"""Runs pip so that no code of a package can run: fetch.py SETTINGS PIP-ARGUMENTS...

pip starts a program only to build a source archive or to clone a repository, so an audit hook
refuses every start, and every write outside the package's folder. When pip was about to build,
the archive is saved for a build in the sandbox, and a wheel with only its static metadata stands in
for it. The caller then tries again.
"""

from __future__ import annotations

import sys

sys.path = [folder for folder in sys.path if folder]  # Nothing is imported from the working folder.

import email
import glob
import hashlib
import importlib
import importlib.util
import json
import os
import platform
import re
import runpy
import shutil
import sysconfig
import tarfile
import zipfile
from typing import Any

SAVED_AN_ARCHIVE = 75
STARTS = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.fork"}
# The other audit events that change files, and how many of their arguments are paths.
CHANGES = {f"os.{name}": 1 for name in ("chmod", "mkdir", "remove", "rmdir", "truncate", "utime")}
CHANGES.update({"os.link": 2, "os.rename": 2, "os.symlink": 2})
ARCHIVES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip")
METADATA = re.compile(
    r"[^/]+/(PKG-INFO|pyproject\.toml)|.*\.egg-info/(requires\.txt|entry_points\.txt)"
)
LARGEST_FILE = 8 << 20


def read_metadata(archive: str) -> dict[str, str]:
    """The files that describe a source archive, by their base names. The shallowest wins."""
    found: dict[str, bytes] = {}
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for name in filter(METADATA.fullmatch, zipped.namelist()):
                found[name] = zipped.open(name).read(LARGEST_FILE)
    else:
        with tarfile.TarFile.open(archive) as tar:
            for member in tar:
                wanted = member.isfile() and METADATA.fullmatch(member.name)
                if wanted and (file := tar.extractfile(member)):
                    found[member.name] = file.read(LARGEST_FILE)
    names = sorted(found, key=lambda name: -name.count("/"))
    return {os.path.basename(name): found[name].decode(errors="replace") for name in names}


def egg_requirements(text: str) -> list[str]:
    """Reads requires.txt, whose sections are `[extra:marker]`."""
    requirements, markers = [], ""
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("["):
            extra, _, marker = line.strip("[]").partition(":")
            parts = [extra and f'extra == "{extra}"', marker and f"({marker})"]
            markers = " ; " + " and ".join(filter(None, parts))
        else:
            requirements.append(line + markers)
    return requirements


def read_toml(text: str) -> Any:
    """Python before 3.11 has no reader of its own, but pip carries one."""
    name = "tomllib" if importlib.util.find_spec("tomllib") else "pip._vendor.tomli"
    return importlib.import_module(name).loads(text)


def save(archive: str, folder: str) -> None:
    """Writes the archive, its stand-in wheel and its build recipe into `folder`."""
    files = read_metadata(archive)
    info = email.message_from_string(files.get("PKG-INFO", ""))
    toml = read_toml(files.get("pyproject.toml", ""))
    project, system = toml.get("project", {}), toml.get("build-system", {})
    if not info["Name"] or not info["Version"]:
        sys.stderr.write(f"ERROR: {os.path.basename(archive)} is not a source distribution\n")
        os._exit(1)
    stem = re.sub(r"[\W_]+", "_", info["Name"]) + "-" + re.sub(r"[^\w.+!]", "_", info["Version"])

    requirements = (
        info.get_all("Requires-Dist")
        or egg_requirements(files.get("requires.txt", ""))
        or project.get("dependencies", [])
    )
    requires = system.get("requires", ["setuptools"])
    for line in [*requirements, *requires]:
        if re.search(r"[@/]", line.partition(";")[0]):
            sys.stderr.write(f"ERROR: a requirement is not from the index: {line}\n")
            os._exit(1)
    lines = ["Metadata-Version: 2.1"] + [f"Requires-Dist: {line}" for line in requirements]
    for key in ("Name", "Version", "Requires-Python", "Provides-Extra"):
        lines += [f"{key}: {value}" for value in info.get_all(key, [])]
    scripts = project.get("scripts") or toml.get("tool", {}).get("poetry", {}).get("scripts", {})
    declared = "[console_scripts]\n" + "".join(f"{name} = {to}\n" for name, to in scripts.items())
    contents = {
        "METADATA": "\n".join(lines) + "\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": files.get("entry_points.txt", declared),
        "RECORD": "",
    }
    with zipfile.ZipFile(f"{folder}/{stem}-py3-none-any.whl", "w") as wheel:
        for name, text in contents.items():
            wheel.writestr(f"{stem}.dist-info/{name}", text)

    with open(shutil.copyfile(archive, f"{folder}/{stem}.source"), "rb") as copy:
        digest = hashlib.sha256(copy.read()).hexdigest()
    recipe = {
        "sha256": digest,
        "requires": [*requires, "wheel"] if "setuptools" in str(requires) else requires,
        "backend": system.get("build-backend", "setuptools.build_meta:__legacy__"),
        "backend_path": system.get("backend-path", []),
    }
    with open(f"{folder}/{stem}.json", "w", encoding="utf-8") as file:
        json.dump(recipe, file)


def changed_by(event: str, arguments: tuple[Any, ...]) -> list[str]:
    """The paths that an audited operation would change."""
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
    paths = arguments[: 1 if writes else CHANGES.get(event, 0)]
    return [os.fsdecode(path) for path in paths if not isinstance(path, int)]


def confine(folder: str) -> None:
    """Installs the audit hook, which nothing can remove."""
    opened: list[str] = []
    tree = os.path.realpath(os.path.dirname(folder)) + "/"

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        # Some versions of pip write an entry point wherever its name says.
        for path in changed_by(event, arguments):
            if path != os.devnull and not (os.path.realpath(path) + "/").startswith(tree):
                raise PermissionError(f"a package may not write to {path}")
        if event == "open" and str(arguments[0]).endswith(ARCHIVES):
            if arguments[0] not in sys.path:
                opened.append(str(arguments[0]))
        elif event in STARTS:
            if opened:
                save(opened[-1], folder)
                os._exit(SAVED_AN_ARCHIVE)
            raise PermissionError("no program may run while fetching")

    def instead_of_unpacking(archive: str, *_mode: Any, **_options: Any) -> None:
        """Older versions of pip follow an archive's symlinks out of their folder."""
        save(archive, folder)
        os._exit(SAVED_AN_ARCHIVE)

    vars(tarfile)["open"] = instead_of_unpacking
    sys.addaudithook(hook)


def find_pip() -> None:
    """Falls back on the copy of pip that the standard library carries."""
    if not importlib.util.find_spec("pip"):
        sys.path += glob.glob(sysconfig.get_path("stdlib") + "/ensurepip/_bundled/pip-*.whl")
        sys.path += glob.glob("/usr/share/python-wheels/pip-*.whl")


def aim_at(version: str, glibc: str | None) -> list[str]:
    """Makes pip choose for the sandbox's interpreter and C library. Returns options for pip."""
    if glibc:
        vars(os)["confstr"] = lambda _name: f"glibc {glibc}"
    if version == platform.python_version():
        return []
    # --python-version picks the wheels, but markers such as `python_version < "3.12"` ask these.
    vars(platform)["python_version"] = lambda: version
    vars(platform)["python_version_tuple"] = lambda: tuple(version.split("."))
    # pip refuses that option along with source archives, which it would build for the wrong Python.
    options = importlib.import_module("pip._internal.cli.cmdoptions")
    vars(options)["check_dist_restriction"] = lambda *_arguments, **_keywords: None
    return ["--python-version", version]


def main() -> None:
    """Runs `pip install`."""
    settings = json.loads(sys.argv[1])
    confine(settings["sources"])
    find_pip()
    sys.argv = ["pip", "install", *aim_at(settings["python"], settings["glibc"]), *sys.argv[2:]]
    runpy.run_module("pip", run_name="__main__")


main()
