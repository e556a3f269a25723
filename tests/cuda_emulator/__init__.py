"""Compiles the shipped CUDA sources with g++, against the emulator, and loads them."""

import fcntl
import functools
import hashlib
import importlib.util
import os
import subprocess
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
CSRC = ROOT / "csrc"
ORDERS = ("forward", "backward", "shuffled")


@functools.cache
def build(address_sanitizer):
    import pybind11

    includes = [HERE / "include", CSRC, pybind11.get_include(), sysconfig.get_path("include")]
    flags = ["-std=c++17", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-fcf-protection=none"]
    flags += ['-DASR_CUDA_ARCHITECTURES="75 80"', *(f"-I{path}" for path in includes)]
    sanitizer = ["-fsanitize=address", "-g1"] if address_sanitizer else []
    # pybind11's headers take the longest, so both modules are compiled as one.
    jobs = {HERE / "controls.cpp": ["-O0", "-include", CSRC / "cuda" / "bindings.cpp"]}
    jobs[HERE / "emulator.cpp"] = ["-O2", *sanitizer]
    for path in [*(CSRC / "cuda").glob("*.cu"), HERE / "planted.cu"]:
        jobs[path] = ["-O1", "-fsanitize=alignment", *sanitizer]

    folders = (CSRC, CSRC / "cuda", HERE, HERE / "include")
    sources = sorted(path for folder in folders for path in folder.glob("*.[ch]*"))
    recipe = repr([flags, sanitizer]).encode() + b"".join(path.read_bytes() for path in [*sources, Path(__file__)])
    library = ROOT / "build" / "emulator" / f"{hashlib.sha256(recipe).hexdigest()[:16]}.so"
    library.parent.mkdir(parents=True, exist_ok=True)
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Of pytest's workers, one builds it and the others wait.
        if not library.exists():
            _compile(library, jobs, flags, sanitizer)
    return library


def _compile(library, jobs, flags, link_flags):
    with tempfile.TemporaryDirectory(dir=library.parent) as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = {path: f"{folder}/{path.name}.o" for path in jobs}
        list(pool.map(lambda path: _gxx(*flags, *jobs[path], "-c", "-xc++", path, "-o", objects[path]), jobs))
        _gxx("-shared", *link_flags, *objects.values(), "-o", f"{folder}/library.so")
        Path(folder, "library.so").replace(library)


@functools.cache
def load():
    """Returns the emulated `_cuda_kernels`, and the emulator's controls."""
    return load_from(build("libasan" in os.environ.get("LD_PRELOAD", "")))


def load_from(library):
    specs = (importlib.util.spec_from_file_location(name, library) for name in ("_cuda_kernels", "_controls"))
    modules = []
    for spec in specs:
        modules.append(importlib.util.module_from_spec(spec))
        spec.loader.exec_module(modules[-1])
    return modules


def _gxx(*arguments):
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    subprocess.run(["g++", *map(str, arguments)], check=True, env=environment)
