import hashlib
import io
import os
import subprocess
import sys
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
import torch

with pytest.MonkeyPatch.context() as import_context:
    import_context.syspath_prepend(Path(__file__).parents[2] / "tools")
    import install_minkowski
    from minkowski_build import BuildError, build, patches, source, toolchain


def write_shell_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def cuda_home(tmp_path, monkeypatch):
    """A CUDA_HOME with a mock nvcc of CUDA 12.4, whose newest architecture is 9.0."""
    home = tmp_path / "cuda"
    script_body = f"""case "$1" in
        --version) echo "Cuda compilation tools, release 12.4, V12.4.131" ;;
        --list-gpu-code) echo sm_70 sm_75 sm_80 sm_86 sm_89 sm_90 ;;
        --dryrun) echo '#$ _HERE_={home}/bin' >&2 ;;
    esac"""
    write_shell_script(home / "bin" / "nvcc", script_body)
    monkeypatch.setenv("CUDA_HOME", str(home))
    return home


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """A mock source archive, whose setup.py creates the file `setup-ran` if it is executed."""
    path = tmp_path / "index" / source.ARCHIVE_NAME
    path.parent.mkdir()
    script = f"open({str(tmp_path / 'setup-ran')!r}, 'w')".encode()
    member = tarfile.TarInfo(f"{source.RELEASE}/setup.py")
    member.size = len(script)
    with tarfile.open(path, "w:gz") as tar:
        tar.addfile(member, io.BytesIO(script))
    monkeypatch.setattr(source, "SHA256", hashlib.sha256(path.read_bytes()).hexdigest())
    return path


def run_download(index_directory):
    """Call download_archive in a subprocess, because pip cannot be imported after setuptools."""
    pip_environment = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(index_directory)}
    code = "import sys; from minkowski_build import source; sys.stdout.buffer.write(source.download_archive())"
    tools_directory = Path(install_minkowski.__file__).parent
    return subprocess.run(
        [sys.executable, "-c", code], cwd=tools_directory, env=os.environ | pip_environment, capture_output=True
    )


def test_download_archive_uses_pip_settings_and_does_not_run_setup(archive, tmp_path):
    pytest.importorskip("pip")
    assert run_download(archive.parent).stdout == archive.read_bytes()
    assert not (tmp_path / "setup-ran").exists()
    assert b"pass a copy with --source" in run_download(tmp_path).stderr


def test_extract_archive_rejects_wrong_hash(archive, tmp_path):
    with pytest.raises(BuildError, match="sha256"):
        source.extract_archive(archive.read_bytes() + b"\0", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_patch_replaces_all_matches_and_fails_without_match(tmp_path):
    (tmp_path / "a.py").write_text("old, old")
    patch = patches.Patch(reason="Renamed", files=["a.py"], old="old", new="new")
    patch.apply_to(tmp_path)
    assert (tmp_path / "a.py").read_text() == "new, new"
    with pytest.raises(BuildError, match=r'"Renamed" does not apply to a\.py'):
        patch.apply_to(tmp_path)


def test_load_patches_excludes_native_source_patches_cpu_patches():
    cpu_patches, cuda_patches = patches.load_patches(cuda=False), patches.load_patches(cuda=True)
    assert cuda_patches[: len(cpu_patches)] == cpu_patches
    assert not [name for patch in cpu_patches for name in patch.files if name.startswith("src/")]


def test_compute_cache_key_depends_on_build_inputs_only():
    patch = patches.Patch(reason="Renamed", files=["a.py"], old="old", new="new")
    toolkit = toolchain.CudaToolkit(Path("/cuda"), "12.8", ["7.5"])
    builds = [
        ("2.9.1", toolkit, [patch]),
        ("2.9.0", toolkit, [patch]),
        ("2.9.1", None, [patch]),
        ("2.9.1", replace(toolkit, version="12.9"), [patch]),
        ("2.9.1", replace(toolkit, architectures=["9.0"]), [patch]),
        ("2.9.1", toolkit, [replace(patch, new="newer")]),
    ]
    assert len({build.compute_cache_key(*arguments) for arguments in builds}) == len(builds)
    assert build.compute_cache_key("2.9.1", toolkit, [replace(patch, reason="Reworded")]) == build.compute_cache_key(
        *builds[0]
    )


def test_find_cuda_toolkit_limits_default_architectures_to_supported_ones(cuda_home):
    expected = toolchain.CudaToolkit(cuda_home, "12.4", ["7.5", "8.0", "8.6", "9.0+PTX"])
    assert toolchain.find_cuda_toolkit("12.8", []) == expected


def test_find_cuda_toolkit_resolves_nvcc_wrapper_script(cuda_home, tmp_path, monkeypatch):
    wrapper = write_shell_script(tmp_path / "local" / "bin" / "nvcc", f'exec {cuda_home}/bin/nvcc "$@"')
    monkeypatch.delenv("CUDA_HOME")
    monkeypatch.setenv("PATH", str(wrapper.parent))
    assert toolchain.find_cuda_toolkit("12.4", ["8.9"]).home == cuda_home


@pytest.mark.parametrize(
    ("torch_cuda", "architectures", "expected_message"),
    [("13.0", [], "is CUDA 12.4, but torch is built for CUDA 13.0"), ("12.4", ["12.0"], "no architecture 12.0")],
)
def test_find_cuda_toolkit_rejects_incompatible_toolkit(cuda_home, torch_cuda, architectures, expected_message):
    with pytest.raises(BuildError, match=expected_message):
        toolchain.find_cuda_toolkit(torch_cuda, architectures)


def test_find_cuda_toolkit_suggests_cpu_only_without_nvcc(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with pytest.raises(BuildError, match="--cpu-only"):
        toolchain.find_cuda_toolkit("12.8", [])


def test_check_host_compiler_reports_missing_compiler_or_blas(tmp_path):
    with pytest.raises(BuildError, match=r"install g\+\+"):
        toolchain.check_host_compiler({"PATH": str(tmp_path)})
    without_blas = write_shell_script(tmp_path / "c++", 'test "$2" != -lopenblas')
    with pytest.raises(BuildError, match="libopenblas-dev"):
        toolchain.check_host_compiler({"CXX": str(without_blas)})


def test_build_environment_orders_toolkit_torch_and_user_headers(tmp_path, monkeypatch):
    directories = [tmp_path / "cuda/targets/x86_64-linux/include", tmp_path / "site/nvidia/cusparse/include"]
    for directory in directories:
        directory.mkdir(parents=True)
    monkeypatch.setenv("CPATH", "/user/include")
    toolkit = toolchain.CudaToolkit(tmp_path / "cuda", "12.8", ["7.5"])
    search_path = toolchain.build_environment(toolkit, tmp_path / "site")["CPATH"].split(os.pathsep)
    assert [*search_path[:2], search_path[-1]] == [*map(str, directories), "/user/include"]


def test_get_or_build_wheel_needs_no_compiler_or_source_on_cache_hit(tmp_path, monkeypatch):
    wheel = tmp_path / build.compute_cache_key(torch.__version__, None, patches.load_patches(cuda=False)) / "engine.whl"
    wheel.parent.mkdir()
    wheel.touch()
    monkeypatch.setenv("CXX", "absent")
    arguments = install_minkowski.parse_arguments(["--cpu-only", "--cache", str(tmp_path), "--source", "absent"])
    assert install_minkowski.get_or_build_wheel(arguments) == wheel


def test_main_exits_with_one_line_error_if_patch_does_not_apply(archive, tmp_path, monkeypatch):
    pytest.importorskip("pip")
    monkeypatch.setenv("CXX", "true")
    with pytest.raises(SystemExit, match=r"^error: The patch .* does not apply to setup\.py\.$"):
        install_minkowski.main(["--cpu-only", "--cache", str(tmp_path / "cache"), "--source", str(archive)])
    assert not list(tmp_path.glob("cache/*/*"))
