"""tidy.py CLANG_TIDY BUILD: runs clang-tidy on all the project's C++ that BUILD compiles.

It reads a folder as one unit, as the build does, because most of a file's time goes into the same
headers. A unit that has passed is skipped until a file that it reads or a setting changes.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT_SECONDS = 900
FLAGS = [
    # The analyser's default of 225,000 states a function takes minutes on the engines' templates.
    *("-Xclang", "-analyzer-config", "-Xclang", "max-nodes=25000"),
    # These are GCC's to give: Clang also finds deprecated calls inside libstdc++.
    *("-Wno-unknown-warning-option", "-Wno-deprecated-declarations"),
]


@dataclass
class Unit:
    source: Path
    flags: list[str]


def join_files(unity: Path, joined: Path) -> Path:
    """Several checks pass over included files, so this copies their text."""
    paths = re.findall(r'#include "(.*)"', unity.read_text())
    joined.write_text("".join(f'#line 1 "{path}"\n{Path(path).read_text()}' for path in paths))
    return joined


def name_the_file(place: re.Match[str]) -> str:
    """Turns a line of a joined file into the line of the file that it came from."""
    lines = Path(place[1]).read_text().split("\n")[: int(place[2])]
    start = max(number for number, line in enumerate(lines) if line.startswith("#line 1 "))
    return f"{lines[start][9:-1]}:{len(lines) - start - 1}"


def find_units(build: Path, scratch: Path) -> list[Unit]:
    units: dict[Path, Unit] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source, words = Path(entry["file"]), shlex.split(entry["command"])
        flags = words[1 : words.index("-o")]
        if source.parent.name == "Unity":
            source = join_files(source, scratch / f"{source.parents[1].stem}-{source.stem}.cc")
        elif source.is_relative_to(build):
            continue
        elif source.suffix == ".cu":
            # Clang is often older than the toolkit, so it reads the kernels as plain C++.
            folders = re.findall(r" (-I|-isystem)[ =]?(\S+)", entry["command"])
            flags = ["-x", "c++", "-std=c++20", *map("".join, folders)]
            flags += ["-include", str(ROOT / "scripts/lib/cuda_as_cpp.h")]
        units[source] = Unit(source, flags)
    return sorted(units.values(), key=lambda unit: -unit.source.stat().st_size)


def run(*words: str | Path) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(words, capture_output=True, timeout=TIMEOUT_SECONDS, check=False)


def passes(unit: Unit, clang_tidy: str, settings: bytes, passed: Path) -> bool:
    listed = run("c++", *unit.flags, "-M", unit.source)
    files = shlex.split(listed.stdout.decode().replace("\\\n", ""))[1:]
    inputs = [settings, shlex.join(unit.flags).encode(), *(Path(one).read_bytes() for one in files)]
    key = hashlib.sha256(b"".join(inputs)).hexdigest()
    if listed.returncode == 0 and (passed / key).exists():
        return True
    config = f"--config-file={ROOT / '.clang-tidy'}"
    result = run(clang_tidy, "--quiet", config, unit.source, "--", *unit.flags, *FLAGS)
    if result.returncode != 0:
        said = (result.stdout + result.stderr).decode(errors="replace")
        print(re.sub(r"(/.*/lint/[^/]*\.cc):(\d+)", name_the_file, said), flush=True)
        return False
    (passed / key).touch()
    return True


def main(clang_tidy: str, build: Path) -> int:
    passed = build / "lint/passed"
    passed.mkdir(parents=True, exist_ok=True)
    settings = run(clang_tidy, "--version").stdout
    settings += (ROOT / ".clang-tidy").read_bytes() + Path(__file__).read_bytes()
    units = find_units(build, passed.parent)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda unit: passes(unit, clang_tidy, settings, passed), units))
    print(f"clang-tidy passed {sum(results)} of {len(results)} units.")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2]).resolve()))
