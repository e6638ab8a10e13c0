"""Ways to build and run kernels in tests."""

import contextlib
import io
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import reducegen
from reducegen.cli import main
from reducegen.errors import Source
from reducegen.module import Module, Unit
from reducegen.passes import Options
from reducegen.runtime.cuda import driver
from reducegen.runtime.devices import DeviceName
from reducegen.targets import find_target
from reducegen.targets.nvidia import runs_on

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"


@dataclass(frozen=True)
class Runner:
    device: str
    arch: str

    def __post_init__(self):
        if self.device == "cuda" and not runs_on(find_target(self.arch), driver.capability(0)):
            pytest.skip(f"this GPU cannot run {self.arch}")

    def at(self, arch):
        return replace(self, arch=arch)

    def compile(self, source, **options):
        return reducegen.compile(source, arch=self.arch, device=self.device, **options)

    def preferring(self, recipe, source, **options):
        """Compiled with the named recipe wherever it is legal."""
        options = Options(find_target(self.arch), prefer=recipe, **options)
        return Module(Unit(Source("<source>", source), options, {}, DeviceName(self.device)))


def per_thread(body, inputs, outputs, threads=128, prelude=""):
    """A kernel `k` in which `body` has a value of each input, and must define a value of each output."""
    parameters = [f"{name}_in: {type}[n]" for name, type in inputs.items()]
    parameters += [f"{name}_out: out {type}[n]" for name, type in outputs.items()]
    x, y, z = (*threads, 1, 1)[:3] if isinstance(threads, tuple) else (threads, 1, 1)
    return f"""{prelude}
        kernel k({", ".join(parameters)}) grid(n / {x * y * z}) block({x}, {y}, {z}) {{
            let rank = thread_id.x + {x} * (thread_id.y + {y} * thread_id.z);
            let at = i64(block_id.x) * {x * y * z} + rank;
            {" ".join(f"let {name} = {name}_in[at];" for name in inputs)}
            {body}
            {" ".join(f"{name}_out[at] = {name};" for name in outputs)}
        }}"""


def cli(*arguments):
    """Runs the command in this process. A traceback would be an exception here."""
    out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), pytest.raises(SystemExit) as stopped:
        main([str(argument) for argument in arguments])
    code = stopped.value.code
    status, message = (1, code) if isinstance(code, str) else (code or 0, "")
    return SimpleNamespace(status=status, out=out.buffer.getvalue().decode(), err=err.getvalue() + message)
