"""The package as users get it: in a new environment, with no extras, away from the checkout."""

import os
import shutil
import subprocess
import venv
from contextlib import contextmanager
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).resolve().parents[1]


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env.pop("NUMBA_CACHE_DIR", None)
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, with_pip=True, symlinks=True)
    yield folder
    shutil.rmtree(folder)  # most of a gigabyte


def wheel(environment, folder):
    run(environment / "bin/pip", "wheel", "--no-deps", ROOT, cwd=folder)
    return next(folder.glob("distroc-*.whl"))


def git_url(folder):
    """Of the files as they are now, committed or not."""
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run(*git, "init", cwd=folder)
    run(*git, f"--work-tree={ROOT}", "add", "--all", cwd=folder)
    run(*git, "commit", "--message=Test", cwd=folder)
    return f"git+{folder.as_uri()}"


@contextmanager
def installed(source, environment):
    pip = environment / "bin/pip"
    run(pip, "install", "--no-compile", source, cwd=environment)
    (package,) = environment.glob("lib/*/site-packages/distroc")
    yield package
    run(pip, "uninstall", "--yes", "distroc", cwd=environment)
    shutil.rmtree(package, ignore_errors=True)


def test_the_demo_runs_from_a_wheel_and_compiles_only_once(environment, tmp_path):
    with installed(wheel(environment, tmp_path), environment) as package:

        def demo(out):
            run(environment / "bin/distroc", "demo", "--out", out, cwd=tmp_path)
            return {path: path.stat().st_mtime_ns for path in package.rglob("*.nb[ci]")}

        first = demo("first")
        assert first
        assert demo("second") == first
    assert "rapid" in (tmp_path / "second/report.html").read_text(encoding="utf-8")


def test_git_installs_every_file_of_the_package(environment, tmp_path):
    def files(folder):
        paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
        return {path for path in paths if "__pycache__" not in path.parts}

    with installed(git_url(tmp_path), environment) as package:
        assert files(package) == files(ROOT / "distroc")
        assert "tune" in run(environment / "bin/distroc", "--help", cwd=tmp_path)
