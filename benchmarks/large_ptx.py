"""Times `reducegen prove` on a large foreign PTX file, and on a tenth of it. It prints the table in docs/proofs.md.

The file is Triton's output for one kernel, repeated under new names.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

SAMPLE = Path(__file__).parent.parent / "tests" / "data" / "triton_row_sum.ptx"


def repeated(size):
    text = SAMPLE.read_text()
    start, end = text.index(".visible .entry"), text.index("\t.file")
    kernels = [text[start:end].replace("row_sum", f"row_sum{number}") for number in range(size // (end - start))]
    return text[:start] + "".join(kernels) + text[end:], len(kernels)


def main():
    print("| file | kernels | CPU seconds | peak memory |\n|---|---|---|---|")
    for size in (2_000_000, 20_000_000):
        text, count = repeated(size)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "large.ptx")
            path.write_text(text)
            command = [sys.executable, "-m", "reducegen", "prove", path, "--expect", "redux"]
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            sys.exit("`prove` failed")
        seconds, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6  # Linux counts in KiB
        print(f"| {len(text) / 1e6:.0f} MB | {count} | {seconds:.1f} | {megabytes:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
