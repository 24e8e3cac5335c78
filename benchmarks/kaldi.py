"""Running real Kaldi, for benchmarks and tests."""

import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np

PATH = f"{Path(__file__).parent.parent / '.kaldi/bin'}{os.pathsep}{os.environ['PATH']}"


def available() -> bool:
    return shutil.which("ivector-compute-plda", path=PATH) is not None


def run(*commands: str, cwd: Path | None = None) -> str:
    """Run shell commands side by side, on one thread each. Returns what they print."""
    script = "".join(f"({command}) & jobs+=($!)\n" for command in commands)
    script += 'for job in "${jobs[@]}"; do wait "$job"; done'
    environment = {**os.environ, "PATH": PATH, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "LC_ALL": "C"}
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script], cwd=cwd, env=environment, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"Kaldi failed: {commands}\n{done.stderr[-2000:]}")
    return done.stdout


def silence_first_factor(extractor: Path) -> None:
    """Kaldi's means are its first factor's loadings times an offset of 100, and ours are free. A far larger
    offset, with the same means, leaves that factor nothing to do, so the two EM updates become the same.
    """
    content = bytearray(extractor.read_bytes())
    for match in list(re.finditer(rb"DM \x04(.{4})\x04(.{4})", content[: content.index(b"<SigmaInv>")], re.DOTALL))[1:]:
        rows, columns = struct.unpack("<ii", match[1] + match[2])
        np.ndarray((rows, columns), "<f8", content, match.end())[:, 0] /= 100
    struct.pack_into("<d", content, content.rindex(b"<IvectorOffset> ") + 17, 1e4)
    extractor.write_bytes(content)
