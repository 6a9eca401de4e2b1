"""The package as its users install it. Only its dependencies are borrowed from this environment."""

import os
import shutil
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support.programs import require
from support.services import ROOT, output_of

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def wheel(folder):
    """Built from the files that .dockerignore lets into the image."""
    context = folder / "context"
    context.mkdir()
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        if line.startswith("!") and (ROOT / line[1:]).is_dir():
            shutil.copytree(ROOT / line[1:], context / line[1:], symlinks=True)
        elif line.startswith("!"):
            shutil.copy(ROOT / line[1:], context)
    output_of(*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, context)
    return next(folder.glob("warmfront-*.whl"))


def git_url(folder):
    require("git")
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


def declared_dependencies(packages, folder):
    """A folder of links to what a plain install would bring, without the development tools."""
    [installed] = metadata.distributions(name="warmfront", path=[str(packages)])
    waiting, seen, links = [(installed, "")], set(), {}
    while waiting:
        distribution, extra = waiting.pop()
        for needed in map(Requirement, distribution.requires or ()):
            if needed in seen or (needed.marker and not needed.marker.evaluate({"extra": extra})):
                continue
            seen.add(needed)
            found = metadata.distribution(needed.name)
            waiting += [(found, wanted) for wanted in ("", *needed.extras)]
            links |= {file.parts[0]: found.locate_file(file.parts[0]) for file in found.files}
    folder.mkdir()
    for name in links.keys() - {".."}:
        (folder / name).symlink_to(links[name])
    return folder


@pytest.mark.timeout(240)
@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_demo_runs_from_an_installation_outside_the_checkout(source, tmp_path):
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    # A folder named in a .pth file is searched, but its own .pth, the link to the checkout, is not.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = home / "bin" / "python"
    output_of(python, *PIP[1:], "install", *OFFLINE, "--ignore-installed", source(tmp_path))
    (packages / "borrowed.pth").write_text(
        str(declared_dependencies(packages, tmp_path / "needed"))
    )

    found = output_of(python, "-c", "import warmfront; print(warmfront.__file__)", cwd=tmp_path)
    assert Path(found.strip()).is_relative_to(packages)
    assert {path.name for path in packages.iterdir() if path.is_dir() and "-" not in path.name} == {
        "warmfront"
    }
    # With no Redis on the path, it has to use the one that it depends on.
    bare = {**os.environ, "PATH": str(home / "bin")}
    assert "$" in output_of(home / "bin" / "warmfront", "demo", cwd=tmp_path, env=bare)
    servers = "monitoring.flower monitoring.metrics monitoring.probes orchestrator.dashboard.server"
    imports = ", ".join(f"warmfront.{name}" for name in servers.split())
    output_of(python, "-c", f"import {imports}", cwd=tmp_path)


def test_every_dependency_is_pinned_within_its_range():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for extra in project["optional-dependencies"].values() for line in extra]
    pins = [Requirement(line) for line in (ROOT / "constraints.txt").read_text().splitlines()]

    for wanted in map(Requirement, project["dependencies"] + extras):
        pinned = [pin for pin in pins if pin.name == canonicalize_name(wanted.name)]
        versions = [exact.version for pin in pinned for exact in pin.specifier]
        fits = versions and all(version in wanted.specifier for version in versions)
        assert fits, f"{wanted} is not pinned: run make constraints"
