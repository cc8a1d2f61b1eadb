"""Trimtab works once installed outside the checkout.

No index is asked: the new environment gets links to the installed copies of the dependencies that
pyproject.toml declares, and to nothing else, so an undeclared one fails here too.
"""

import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import httpx
import pytest
from packaging.requirements import Requirement

from tests.support.checkout import CHECKOUT
from tests.support.cluster import Cluster, sleeper

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
OFFLINE = ("--quiet", "--disable-pip-version-check", "--no-index", "--no-deps", "--no-build-isolation")


def run(*command, cwd):
    done = subprocess.run([str(part) for part in command], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The checkout as it stands, committed or not, as a repository of its own."""
    copy = tmp_path_factory.mktemp("repository")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, copy)
    for folder in PROJECT["tool"]["setuptools"]["package-dir"].values():
        shutil.copytree(CHECKOUT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    git = (
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    )
    for step in (["init"], ["add", "."], ["commit", "--no-verify", "--message", "Copy"]):
        run(*git, *step, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, repository, cwd=folder)
    return next(folder.glob("trimtab-*.whl"))


def link_requirements(requirements, site, seen, extras=()):
    for requirement in map(Requirement, requirements):
        marker, key = requirement.marker, (requirement.name, frozenset(requirement.extras))
        if key in seen or (marker and not any(marker.evaluate({"extra": extra}) for extra in ("", *extras))):
            continue
        seen.add(key)
        installed = distribution(requirement.name)
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(installed.locate_file(top))
        link_requirements(installed.requires or (), site, seen, requirement.extras)


def install(source, folder):
    """Returns the `trimtab` command of a new environment."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    link_requirements(PROJECT["project"]["dependencies"] + PROJECT["build-system"]["requires"], site, set())
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        folder / "bin" / "python",
        "install",
        *OFFLINE,
        source,
        cwd=folder,
    )
    assert (site / "trimtab" / "__init__.py").is_file()
    return [folder / "bin" / "trimtab"]


def test_the_wheel_holds_every_source_file(repository, wheel):
    expected = {
        str(Path(*package.split("."), Path(name).relative_to(folder)))
        for package, folder in PROJECT["tool"]["setuptools"]["package-dir"].items()
        for name in run("git", "ls-files", folder, cwd=repository).splitlines()
        if not name.endswith(".md")
    }
    assert expected <= set(zipfile.ZipFile(wheel).namelist())


def test_installed_from_a_git_url_it_runs_a_workload(repository, tmp_path):
    with Cluster(tmp_path, install(f"git+{repository.as_uri()}", tmp_path / "venv")) as cluster:
        cluster.start("--nodes", "1")
        cluster.apply(sleeper("web"))
        cluster.wait_running("web", 1)


def test_installed_from_a_wheel_it_runs_the_whole_demo(wheel, tmp_path):
    with Cluster(tmp_path, install(wheel, tmp_path / "venv")) as cluster:
        # Slices this small are overloaded by what the demo's workers get of even a busy machine.
        cluster.start(
            "--demo", "--node-resources", "cpu=0.5,memory=1GiB", settings={"rebalancer.sustain": "2s"}
        )
        cluster.wait(
            lambda: "Things to try" in cluster.output() or "demo stopped" in cluster.output(), "its end", 120
        )
        assert "Things to try" in cluster.output(), cluster.describe()
        done = {each["kind"] for each in cluster.get("operations") if each["state"] == "done"}
        assert {"move", "collect"} <= done
        assert re.search(r"small\[\d\] has moved from", cluster.output())
        assert "large[0] runs on" in cluster.output()
        site = re.search(r"curl (http://localhost:\d+/)", cluster.output())[1]
        assert "Hello through the edge" in httpx.get(site, trust_env=False, timeout=30).text
        cluster.wait_running("web", 3)
        cluster.assert_audit_clean()
