"""Carries out the Dockerfile with bubblewrap, which needs no container engine and no registry.

This machine's system folders and Python stand in for the base image.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from string import Template

import pytest

from tests.servers import program

pytestmark = pytest.mark.cluster

REPOSITORY = Path(__file__).parents[2]
BASE_FOLDERS = ["/usr", "/bin", "/lib", "/lib64", "/etc", sys.base_prefix]


def instructions():
    text = (REPOSITORY / "deploy/kubernetes/Dockerfile").read_text().replace("\\\n", "")
    return [line.split(maxsplit=1) for line in text.splitlines() if line and line[0] != "#"]


class Image:
    def __init__(self, folder):
        self.root = folder / "root"
        python = self.root / "base/python"
        python.parent.mkdir(parents=True)
        python.symlink_to(Path(sys.executable).resolve())
        for base in [*BASE_FOLDERS, "/proc", "/dev", "/tmp"]:
            self._inside(base).mkdir(parents=True, exist_ok=True)
        self.environment = {"PATH": "/base:/usr/bin:/bin"}
        self.arguments = {}
        self.user, self.workdir, self.command = "0:0", "/", []

    def carry_out(self, instruction, text):
        match instruction:
            case "ARG":
                self.arguments |= dict([text.split("=")])
            case "FROM":
                pass
            case "COPY":
                self._copy(*text.split())
            case "RUN":
                # This machine's own settings tell pip where packages are.
                command = [*self._sandbox("--bind"), "--tmpfs", "/tmp", "sh", "-c", text]
                subprocess.run(command, env=os.environ | self.environment, check=True, umask=0o22)
            case "ENV":
                words = shlex.split(Template(text).substitute(self.arguments | self.environment))
                self.environment |= dict(word.split("=", 1) for word in words)
            case "WORKDIR":
                self.workdir = text
            case "USER":
                self.user = text
            case "CMD":
                self.command = json.loads(text)
            case _:
                pytest.fail(f"this test cannot carry out {instruction}")

    def run(self, scratch, *command):
        """The command's output, as the image's user, on a read-only root with no network."""
        scratch.chmod(0o1777)
        user, group = self.user.split(":")
        sandbox = [*self._sandbox("--ro-bind"), "--bind", scratch, "/tmp", "--unshare-net"]
        sandbox += ["--perms", "1777", "--tmpfs", "/dev/shm"]  # as in any container
        become = [program("setpriv"), f"--reuid={user}", f"--regid={group}", "--clear-groups"]
        done = subprocess.run(
            [*sandbox, *become, *command], env=self.environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def _copy(self, *paths):
        *sources, target = paths
        self._inside(target).mkdir(parents=True, exist_ok=True)
        for source in sources:
            assert f"!{source}" in (REPOSITORY / ".dockerignore").read_text().splitlines()
            if (REPOSITORY / source).is_dir():
                caches = shutil.ignore_patterns("__pycache__")
                shutil.copytree(
                    REPOSITORY / source, self._inside(target), ignore=caches, dirs_exist_ok=True
                )
            else:
                shutil.copy(REPOSITORY / source, self._inside(target))

    def _inside(self, path):
        return self.root / path.lstrip("/")

    def _sandbox(self, bind):
        command = [program("bwrap"), bind, self.root, "/", "--proc", "/proc", "--dev", "/dev"]
        for base in BASE_FOLDERS:
            command += ["--ro-bind-try", base, base]
        return [*command, "--unshare-pid", "--die-with-parent", "--chdir", self.workdir]


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    program("bwrap")
    if os.geteuid():
        pytest.skip("only root can become the image's user")
    image = Image(tmp_path_factory.mktemp("image"))
    for instruction, text in instructions():
        image.carry_out(instruction, text)
    yield image
    shutil.rmtree(image.root)  # most of a gigabyte


def test_its_user_is_not_root_and_can_write_to_the_scratch_folders_alone(image, tmp_path):
    assert image.run(tmp_path, "id", "-u") == "10001\n"
    script = 'for f in / /opt/distroc /src /etc /tmp; do [ ! -w "$f" ] || echo "$f"; done'
    assert image.run(tmp_path, "sh", "-c", script) == "/tmp\n"


def test_it_has_what_the_pods_run(image, tmp_path):
    assert "skeleton" in image.run(tmp_path, *image.command)
    assert "--nthreads" in image.run(tmp_path, "dask", "worker", "--help")
    s3 = "import fsspec; print(fsspec.get_filesystem_class('s3').__name__)"
    assert image.run(tmp_path, "python", "-c", s3) == "S3FileSystem\n"
    metrics = "import prometheus_client; print(prometheus_client.generate_latest().decode())"
    assert "python_info" in image.run(tmp_path, "python", "-c", metrics)


def test_the_demo_and_worker_processes_run_and_compile_nothing(image, tmp_path):
    image.run(tmp_path, "distroc", "demo", "--out", "demo")
    grid = "distroc grid demo/validation.csv --target progression --workers 1 --out grid.zarr"
    image.run(tmp_path, *grid.split())
    assert (tmp_path / "grid.zarr/zarr.json").stat().st_uid == 10001
    assert list(tmp_path.rglob("*.nbc")) == []


def test_it_holds_every_kernel_compiled(image):
    (kernels,) = image.root.glob("opt/distroc/lib/python*/site-packages/distroc/kernels")
    missing = [
        f"{source.stem}.{name}"
        for source in kernels.rglob("*.py")
        for name in re.findall(r"^@(?:fusing_)?kernel\ndef (\w+)", source.read_text(), re.M)
        if not any(source.parent.glob(f"__pycache__/{source.stem}.{name}-*.nbc"))
    ]
    assert missing == []
