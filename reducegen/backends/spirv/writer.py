"""SPIR-V as assembly text: a module's sections, and the blocks of one function.

Every value but a bool is held as an unsigned integer. A float is a float only inside the instruction that works on
it, so no driver gets the chance to flush or quieten one that is merely moved.
"""

from __future__ import annotations

from typing import NamedTuple

from reducegen.ir.ops import Const
from reducegen.ir.types import BOOL, U32, Scalar

_WIDTH_CAPABILITIES = {"u8": "Int8", "u16": "Int16", "u64": "Int64", "f64": "Float64"}


class Id(NamedTuple):
    """A SPIR-V value. It formats as its name."""

    type: str
    name: str

    def __str__(self) -> str:
        return self.name


class ModuleWriter:
    def __init__(self) -> None:
        self.capabilities = {"Shader": None}
        self.extensions: list[str] = []
        self.entry_points: list[str] = []
        self.modes: list[str] = []
        self.names: list[str] = []
        self.decorations: list[str] = []
        self.globals: dict[str, str] = {}
        self.functions: dict[str, FunctionWriter] = {}
        self._ids = 0

    def text(self) -> str:
        sections = [
            [f"OpCapability {capability}" for capability in self.capabilities]
            + [f'OpExtension "{extension}"' for extension in self.extensions],
            ['%glsl = OpExtInstImport "GLSL.std.450"', "OpMemoryModel Logical GLSL450"],
            self.entry_points + self.modes,
            self.names,
            self.decorations,
            [f"{name} = {definition}" for name, definition in self.globals.items()],
            *(function.lines for function in self.functions.values()),
        ]
        return "\n".join("".join(f"{line}\n" for line in section) for section in sections)

    def fresh(self, prefix: str = "v") -> str:
        self._ids += 1
        return f"%{prefix}{self._ids}"

    def require(self, *capabilities: str) -> None:
        self.capabilities.update(dict.fromkeys(capabilities))

    def declare(self, name: str, definition: str, *decorations: str) -> str:
        """A type, constant or variable, made once however often it is asked for."""
        if name not in self.globals:
            self.globals[name] = definition
            self.decorations += (f"OpDecorate {name} {decoration}" for decoration in decorations)
        return name

    def register_type(self, type: Scalar) -> str:
        if type is BOOL:
            return self.declare("%bool", "OpTypeBool")
        return self._number(f"u{type.bits}", f"OpTypeInt {type.bits} 0")

    def float(self, type: Scalar) -> str:
        return self._number(type.name, f"OpTypeFloat {type.bits}")

    def vector(self, type: Scalar, count: int) -> str:
        part = self.register_type(type)
        return part if count == 1 else self.declare(f"{part}x{count}", f"OpTypeVector {part} {count}")

    def pointer(self, storage: str, type: str) -> str:
        return self.declare(f"{type}_in_{storage}", f"OpTypePointer {storage} {type}")

    def constant(self, value: Const) -> Id:
        type = self.register_type(value.type)
        if value.type is BOOL:
            word = str(bool(value.bits))
            return Id(type, self.declare(f"%{word.lower()}", f"OpConstant{word} {type}"))
        return Id(type, self.declare(f"{type}_{value.bits}", f"OpConstant {type} {value.bits}"))

    def u32(self, number: int) -> Id:
        return self.constant(Const.of(U32, number))

    def _number(self, name: str, definition: str) -> str:
        if name in _WIDTH_CAPABILITIES:
            self.require(_WIDTH_CAPABILITIES[name])
        return self.declare(f"%{name}", definition)


class FunctionWriter:
    def __init__(self, module: ModuleWriter, name: str, result: str, parameters: list[str]) -> None:
        self.module, self.name = module, name
        module.functions[name] = self
        types = [result, *parameters]
        signature = module.declare("%fn" + "".join(types).replace("%", "_"), f"OpTypeFunction {' '.join(types)}")
        self.lines = [f"{name} = OpFunction {result} None {signature}"]
        self.parameters = [self.let(type, "OpFunctionParameter") for type in parameters]
        self.float_widths: set[int] = set()  # of the float instructions here and in the functions called
        self.start(module.fresh("entry"))

    def do(self, opcode: str, *operands: object) -> None:
        self.lines.append(" ".join(["  " + opcode, *map(str, operands)]))

    def let(self, type: str, opcode: str, *operands: object) -> Id:
        result = Id(type, self.module.fresh())
        self.do(f"{result} = {opcode}", type, *operands)
        return result

    def start(self, label: str) -> None:
        self.lines.append(f"{label} = OpLabel")
        self.label = label

    def finish(self, result: Id | None = None) -> None:
        self.lines += [f"  OpReturnValue {result}" if result else "  OpReturn", "OpFunctionEnd"]

    def binary(self, opcode: str, left: Id, right: Id) -> Id:
        is_test = "Equal" in opcode or "Than" in opcode
        return self.let(self.module.register_type(BOOL) if is_test else left.type, opcode, left, right)

    def select(self, condition: Id, chosen: Id, other: Id) -> Id:
        return self.let(chosen.type, "OpSelect", condition, chosen, other)

    def resize(self, value: Id, type: Scalar, opcode: str = "OpUConvert") -> Id:
        wanted = self.module.register_type(type)
        return value if value.type == wanted else self.let(wanted, opcode, value)
