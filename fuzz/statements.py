"""Random statements. They never race, and every loop ends."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random

from fuzz.collectives import Collectives, Shape
from fuzz.expressions import Level, Name, Place
from fuzz.syntax import Code, Lines, code, listed
from reducegen.ir.types import BOOL, F64, I32, I64, Scalar
from reducegen.targets import Feature, Target

Statement = tuple[Code, Sequence[Name]]  # and the names that it declares

ATOMIC_OPERATORS = ("add", "min", "max", "and", "or", "xor")
_EXPRESSION_DEPTH = 2


class Statements(Collectives):
    def __init__(self, random: Random, target: Target, approximate: bool) -> None:
        super().__init__(random, target, approximate)
        self.rows: Counter[Scalar] = Counter()  # of each `y_` array: a statement that stores has a row to itself
        self.room = random.randint(4, 16)  # for more statements

    def kernel_body(self) -> Lines:
        at = Place((), Level.GRID, 3, returns=Level.GRID)
        first, at = self._sequence(at, self.random.randint(2, 7))
        if self.target.has_forward_progress and self.chance(0.12):
            shape = Shape("grid", self.random.choice(["inclusive", "exclusive"]))
            scan, parts = self.several(shape, replace(at, depth=_EXPRESSION_DEPTH))
            first = [*first, scan, *(self._record(code(part.text), part.type, "at") for part in parts)]
        if self.chance(0.12):
            total, parts = self.several(Shape("grid", "reduce"), replace(at, depth=_EXPRESSION_DEPTH))
            return Lines((*first, total, *(self._record(code(part.text), part.type, "0") for part in parts)))
        level = self.any_level()
        last, _ = self._sequence(replace(at, reach=level, returns=level), self.random.randint(0, 3))
        return Lines((*first, *last))

    def call(self, type: Scalar, at: Place) -> Code:
        name, level = self.fresh("helper"), self.any_level(at.reach)
        parameters = [Name(self.fresh("p"), self.any_type(), Level.THREAD) for _ in range(self.random.randint(1, 2))]
        inside = Place(tuple(parameters), level, 2, in_kernel=False, returns=level, result=type)
        self.room += 2
        body, inside = self._sequence(inside, self.random.randint(1, 3))
        head = f"fn {name}({', '.join(f'{p.text}: {p.type}' for p in parameters)}) -> {type}"
        self.functions.append(code(head + " {\n$return $;\n}", Lines(tuple(body)), self._value(type, inside)))
        arguments = (self.expression(p.type, Level.THREAD, at) for p in parameters)
        return code(f"{name}({listed(len(parameters))})", *arguments, type=type)

    def _value(self, type: Scalar, at: Place, level: Level = Level.THREAD) -> Code:
        return self.expression(type, level, replace(at, depth=self.random.randint(1, _EXPRESSION_DEPTH + 1)))

    def _body(self, at: Place) -> Lines:
        return Lines(tuple(self._sequence(at, self.random.randint(1, 3))[0]))

    def _sequence(self, at: Place, count: int) -> tuple[list[Code], Place]:
        """Statements, and then stores of what they declared, so that little is dead."""
        lines: list[Code] = []
        declared: list[Name] = []
        for _ in range(min(count, max(1, self.room))):
            self.room -= 1
            statement, names = self._statement(at)
            lines.append(statement)
            declared += names
            at = at.seeing(*names)
        shown = [name for name in declared if at.in_kernel and self.chance(0.85)]
        return lines + [self._record(code(name.text, type=name.type), name.type) for name in shown], at

    def _record(self, value: Code, type: Scalar, column: str = "at") -> Code:
        self.rows[type] += 1
        return code(f"y_{type}[{self.rows[type] - 1}, {column}] = $;", value)

    def _statement(self, at: Place) -> Statement:
        nests, together = at.depth > 0 and self.room > 0, at.reach > Level.THREAD
        targets = [name for name in at.names if name.is_mutable and name.level <= at.reach]
        weights: dict[Callable[[Place], Statement], float] = {
            self._declare: 4 if targets else 7,
            lambda at: self._assign(at, targets): 6 * bool(targets),
            self._registers: 1,
            self._vector: 3 * at.in_kernel,
            self._if: 3 * nests,
            self._for: 2 * nests,
            self._while: 1 * nests,
            self._exit: 4 if at.loop is not None else 1 if at.result else 0.5,
            lambda at: self.several(self.shape(at), replace(at, depth=_EXPRESSION_DEPTH)): 3 * together,
            self._update: 1 * at.in_kernel,
            self._atomic: 0.7 * at.in_kernel,
            self._hand_over: 1 * (at.in_kernel and at.reach >= Level.BLOCK),
        }
        return self.weighted(weights)(at)

    # Values

    def _declare(self, at: Place) -> Statement:
        name, level, is_mutable = self.fresh("v"), self.any_level(at.reach), self.chance(0.65)
        types = [self.any_type() for _ in range(self.random.choice([1, 1, 1, 1, 2]))]
        texts = [name] if len(types) == 1 else [f"{name}.0", f"{name}.1"]
        form = f"{'var' if is_mutable else 'let'} {name} = {'$' if len(types) == 1 else '($, $)'};"
        names = [Name(text, type, level, is_mutable) for text, type in zip(texts, types, strict=True)]
        return code(form, *(self._value(type, at, level) for type in types)), names

    def _assign(self, at: Place, targets: Sequence[Name]) -> Statement:
        target, other = self.random.choice(targets), self.random.choice(targets)
        if target != other and (target.type, target.level) == (other.type, other.level) and self.chance(0.3):
            return code(f"({target.text}, {other.text}) = ({other.text}, {target.text});"), []
        value = self._value(target.type, at, target.level)
        return code(f"{target.text} {self._update_symbol(target.type)}= $;", value), []

    def _update_symbol(self, type: Scalar) -> str:
        symbols = "&|^" if type is BOOL else "++-*/" if type.is_float else [*"++-*&|^", "<<", ">>"]
        return self.random.choice([*symbols, "", ""])

    def _registers(self, at: Place) -> Statement:
        name, type, count = self.fresh("r"), self.any_type(), self.random.choice([1, 2, 3, 4, 4, 8])
        if at.in_kernel and self.chance(0.6):
            start = self.random.choice([f"at * {count}", "at", "at * 2 - 3", "n - at"])
            first = code(f"x_{type}.load<{count}>({start}, fill=$)", self._value(type, at))
        else:
            first = code(f"[{listed(count)}]", *(self.leaf(type, Level.THREAD, at) for _ in range(count)))
        names = [Name(f"{name}[{k}]", type, Level.THREAD, True) for k in range(count)]
        lines = [code(f"var {name} = $;", first)]
        if at.depth > 0 and count <= 4:
            index, level = self.fresh("k"), self._loop_level(at)
            own = Name(f"{name}[{index}]", type, Level.THREAD, True)
            inside = replace(at.deeper(level), loop=level, depth=0).seeing(Name(index, I32, level), own)
            update, _ = self._assign(inside, [own])
            lines.append(code(f"for {index} in range({count}) {{\n$$\n}}", self._body(inside), update))
        if at.in_kernel and self.chance(0.5):
            lines.append(code(f"z_{type}.store(at, {self.random.choice([0, 0, 4, 1, -1])}, {name});"))
        return code("\n".join("$" * len(lines)), *lines), names[:3]

    def _vector(self, at: Place) -> Statement:
        """At an offset whose low bits the specialiser may know, and with a test of those bits."""
        name, low, type, count = (
            self.fresh("r"),
            self.fresh("v"),
            self.any_type(),
            self.random.choice([2, 2, 4, 4, 4, 8, 16]),
        )
        offset = self._offset(self.random.randint(0, 2)) if self.chance(0.6) else code(f"(at % 2 * {count})", type=I64)
        place = self.random.choice([f"x_{type}.load<{count}>($)", *[f"u_{type}.load<{count}>(at, $)"] * 2])
        mask = self.random.choice([1, 2, 3, 4, 7, 15])
        form = f"let {name} = {place};\nlet {low} = $ & {mask};"
        if self.chance(0.4):
            form += f"\nz_{type}.store(at, {self.random.choice([0, 0, count, 2, 'm - 4'])}, {name});"
        names = [Name(f"{name}[{k}]", type, Level.THREAD) for k in (0, count - 1)]
        return code(form, offset, offset), [*names, Name(low, I64, Level.THREAD)]

    def _offset(self, depth: int) -> Code:
        number = self.random.choice([1, 2, 3, 4, 4, 8, 8, 16])
        if depth == 0:
            return code(self.random.choice(["n", "m", f"i64({number})", *[f"(at % 3 * {number})"] * 3]), type=I64)
        forms = [*(f"($ {symbol} $)" for symbol in "++-*|&^"), "i64(u8($))", "i64(f32($) * 0.5)", "($ / 2)", "($ << 1)"]
        form = self.random.choice(forms)
        return code(form, *(self._offset(depth - 1) for _ in range(form.count("$"))), type=I64)

    # Control flow

    def _if(self, at: Place) -> Statement:
        level = self.any_level()
        inside = at.deeper(level)
        form = self.weighted({"if $ {\n$}": 3, "if $ {\n$} else {\n$}": 3, "if $ {\n$} else if $ {\n$}": 1})
        parts: list[Code | Lines] = [self._value(BOOL, at, level), self._body(inside)]
        parts += [self._value(BOOL, inside, level)] * ("else if" in form)
        return code(form, *parts, *([self._body(inside)] if "else" in form else [])), []

    def _loop_level(self, at: Place) -> Level:
        return self.any_level(at.reach) if self.chance(0.6) else at.reach

    def _for(self, at: Place) -> Statement:
        name, type, level = self.fresh("k"), self.integer_type(), self._loop_level(at)
        stride = int(type.highest) // 2 + 3  # a few rounds cross the whole type, and would wrap if they could
        forms = [f"{type}(3)", "$ & 3", "$ & 1, 3", f"$, $, {stride}", "$ & 7, 9, ($ & 3) + 3"]
        forms += [f"$, $, {-stride}", "$ & 3, 0, -1", "$ & 7, $ & 7, ($ & 1) * 6 - 3"] * type.is_signed
        form = self.random.choice(forms)
        bounds = [self.expression(type, level, replace(at, depth=1)) for _ in range(form.count("$"))]
        inside = replace(at.deeper(level), loop=level).seeing(Name(name, type, level))
        return code(f"for {name} in range({form}) {{\n$}}", *bounds, self._body(inside)), []

    def _while(self, at: Place) -> Statement:
        name, level = self.fresh("w"), self._loop_level(at)
        inside = replace(at.deeper(level), loop=level).seeing(Name(name, I32, level))
        head = self.random.choice([f"while {name} < 3 && $ {{", f"while true {{\nif {name} > 2 || $ {{\nbreak;\n}}"])
        form = f"var {name} = 0;\n{head}\n{name} += 1;\n$}}"
        return code(form, self._value(BOOL, inside, level), self._body(inside)), [Name(name, I32, Level.THREAD)]

    def _exit(self, at: Place) -> Statement:
        levels = {"break": at.loop, "continue": at.loop, "return": at.returns}
        allowed = {word: level for word, level in levels.items() if level is not None and level <= at.reach}
        if not allowed:
            return self._declare(at)
        word = self.random.choice(list(allowed))
        level = allowed[word]
        exit = code(f"{word};")
        if word == "return" and at.result:
            exit = code("return $;", self._value(at.result, at.deeper(level)))
        if word == "return" and not at.result:  # seldom taken, or most of the kernel would not run
            condition = code("$ && $", self._value(BOOL, at, level), self.leaf(BOOL, level, at), type=BOOL)
            return code("if $ {\n$\n}", condition, exit), []
        return exit if self.chance(0.1) else code("if $ {\n$\n}", self._value(BOOL, at, level), exit), []

    # Memory

    def _update(self, at: Place) -> Statement:
        type = self.any_type()
        self.rows[type] += not self.rows[type]
        own, other = (f"y_{type}[{self.random.randrange(self.rows[type])}, at]" for _ in range(2))
        name, index = self.fresh("v"), self._value(self.integer_type(), at)
        form = f"{own} {self._update_symbol(type)}= x_{type}[below($, n)];\nlet {name} = {other};"
        return code(form, index), [Name(name, type, Level.THREAD)]

    def _atomic(self, at: Place) -> Statement:
        has_f64 = Feature.ATOMIC_F64 in self.target.features
        type = self.any_type(lambda type: type.bits >= 32 and (has_f64 or type is not F64))
        if self.chance(0.5):  # many threads at one place, where the order cannot matter
            operator = self.random.choice(ATOMIC_OPERATORS if type.is_integer else ("min", "max"))
            place = f"a_{type}[{ATOMIC_OPERATORS.index(operator)}, rank() % 3]"
            return code(f"atomic_{operator}({place}, $);", self._value(type, at)), []
        operator = self.random.choice(
            ["add", "exchange", *([*ATOMIC_OPERATORS, "cas", "cas"] if type.is_integer else ["min", "max"])]
        )
        self.rows[type] += 1
        name, values = self.fresh("v"), [self._value(type, at) for _ in range(1 + (operator == "cas"))]
        form = f"let {name} = atomic_{operator}(y_{type}[{self.rows[type] - 1}, at], {listed(len(values))});"
        return code(form, *values), [Name(name, type, Level.THREAD)]

    def _hand_over(self, at: Place) -> Statement:
        """Each thread writes, and after a barrier reads what another wrote."""
        name, array, type = self.fresh("v"), self.fresh("tile"), self.any_type()
        value, source = self._value(type, at), self._value(self.integer_type(), at)
        head, middle = f"shared {array}: {type}[THREADS];\n{array}[rank()] = $;", ""
        read = f"{array}[below($, THREADS)]"
        match self.weighted({"plain": 2, "vector": 1, "grid": 1, "global": 1, "atomic": type.bits >= 32}):
            case "vector":
                read = f"{array}.load<4>(below($, THREADS) & -2)[{self.random.randrange(4)}]"
            case "grid":
                head = f"shared {array}: {type}[ceil_div(THREADS, 4), 5];\n{array}[rank() / 4, rank() % 4] = $;"
                read = f"{array}[below($, THREADS) / 4, 0]"
            case "global":
                self.rows[type] += 1
                head = f"w_{type}[{self.rows[type] - 1}, at] = $;"
                read = f"w_{type}[{self.rows[type] - 1}, at - rank() + below($, THREADS)]"
            case "atomic" if type.is_integer:
                update = f"atomic_{self.random.choice(ATOMIC_OPERATORS)}({array}[rank() / 3], x_{type}[at]);"
                middle = f"{update}\nblock.barrier();\n"
        form = f"{head}\nblock.barrier();\n{middle}let {name} = {read};\nblock.barrier();"
        return code(form, value, source), [Name(name, type, Level.THREAD)]
