"""Usage: make_wheel.py TARBALL FOLDER

Writes the wheel of a release to FOLDER, and prints its name. It is also pip's build back end.

The wheel puts the command in the environment's bin/ and its probes in lib/, where they find each
other as in any installation. So the command starts without Python.
"""

import base64
import hashlib
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path
from typing import Any

_HERE = Path(__file__).resolve().parent
_METADATA = """\
Metadata-Version: 2.1
Name: racecheck
Version: {version}
Summary: Finds races between the kernels, streams, hosts and ranks of GPU programs
Requires-Python: >=3.10
"""
_WHEEL = """\
Wheel-Version: 1.0
Generator: racecheck
Root-Is-Purelib: false
Tag: {tag}
"""


def _place_in_data(installed: str) -> str | None:
    """Returns where a file of the tarball goes. The C++ library and the engine stay out."""
    if installed == "bin/racecheck":
        return "scripts/racecheck"
    is_probe = installed.startswith("lib/racecheck/") and "racecheck_infer" not in installed
    if is_probe or installed.startswith("share/racecheck/notices/"):
        return f"data/{installed}"
    return None


def _record_of(name: str, contents: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).rstrip(b"=")
    return f"{name},sha256={digest.decode()},{len(contents)}\n"


def pack(tarball: Path, folder: Path) -> str:
    files = {
        str(file.relative_to(_HERE)): file.read_bytes()
        for file in sorted((_HERE / "racecheck").iterdir())
        if file.is_file()
    }
    with tarfile.open(tarball) as release:
        _, version, _, machine = release.getnames()[0].split("-")
        for member in release:
            place = _place_in_data(member.name.partition("/")[2])
            if place and (source := release.extractfile(member)):
                files[f"racecheck-{version}.data/{place}"] = source.read()
    tag = f"py3-none-linux_{machine}"
    info = f"racecheck-{version}.dist-info"
    files[f"{info}/METADATA"] = _METADATA.format(version=version).encode()
    files[f"{info}/WHEEL"] = _WHEEL.format(tag=tag).encode()
    record = "".join(_record_of(*file) for file in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    wheel_name = f"racecheck-{version}-{tag}.whl"
    with zipfile.ZipFile(folder / wheel_name, "w") as wheel:
        for name, contents in files.items():
            entry = zipfile.ZipInfo(name)  # With no date, the same files give the same bytes.
            entry.external_attr = (0o100755 if contents.startswith(b"\x7fELF") else 0o100644) << 16
            wheel.writestr(entry, contents, zipfile.ZIP_DEFLATED)
    return wheel_name


def build_wheel(wheel_directory: str, *_: Any, **__: Any) -> str:
    tools = _HERE.parent / "tools"
    with tempfile.TemporaryDirectory() as scratch:
        try:
            subprocess.run([tools / "release", scratch], check=True)
        finally:
            subprocess.run([tools / "bazelw", "shutdown"], check=False)
        (wheel,) = Path(scratch).glob("*.whl")
        shutil.copy(wheel, wheel_directory)
    return wheel.name


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print(pack(Path(sys.argv[1]), Path(sys.argv[2])))
