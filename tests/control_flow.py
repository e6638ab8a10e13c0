"""Random nests of branches, loops and early exits, each written both as a kernel and as plain Python."""

import random
from textwrap import indent

MASK = 2**32 - 1


def generate(seed):
    """The body of a kernel that updates `y[i]`, and a Python function from `y[i]` to what it leaves there."""
    choose = random.Random(seed)

    def condition():
        return f"{choose.choice('ab')} % {choose.randint(2, 5)} {choose.choice(['==', '!=', '>'])} 1"

    def block(depth, in_loop):
        parts = [statement(depth, in_loop) for _ in range(choose.randint(1, 3))]
        return "\n".join(source for source, _ in parts), "\n".join(python for _, python in parts)

    def nest(source_head, python_head, depth, in_loop):
        source, python = block(depth - 1, in_loop)
        return f"{source_head} {source} }}", f"{python_head}\n{indent(python, ' ')}"

    def statement(depth, in_loop):
        kinds = ["update", "store", "exit"] + ["if", "else", "for", "while"] * depth
        test, kind, count = condition(), choose.choice(kinds), f"n{choose.getrandbits(40)}"
        if kind == "update":
            name, value = choose.choice("ab"), f"a * {choose.randint(1, 99)} + (b >> {choose.randint(0, 3)})"
            return f"{name} = {value};", f"{name} = ({value}) & MASK"
        if kind == "store":
            return "b += y[i]; y[i] = a ^ b;", "b = (b + y) & MASK; y = a ^ b"
        if kind == "exit":
            word = choose.choice(["break", "continue", "return"] if in_loop else ["return"])
            return (
                f"if {test} {{ a += 1; {word}; }}",
                f"if {test}: a = (a + 1) & MASK; {word}{' y' * (word == 'return')}",
            )
        if kind == "for":
            return nest(f"for {count} in range(b % 4) {{", f"for {count} in range(b % 4):", depth, True)
        if kind == "while":
            source = f"var {count} = 0; while {count} < 3 && {test} {{ {count} += 1;"
            return nest(source, f"{count} = 0\nwhile {count} < 3 and {test}:\n {count} += 1", depth, True)
        source, python = nest(f"if {test} {{", f"if {test}:", depth, in_loop)
        other = nest(" else {", "\nelse:", depth, in_loop) if kind == "else" else ("", "")
        return source + other[0], python + other[1]

    source, python = block(3, False)
    scope = {"MASK": MASK}
    exec(f"def run(y):\n a, b = y, y >> 7\n{indent(python, ' ')}\n return y ^ a ^ (b * 3 & MASK)", scope)
    return f"var a = y[i]; var b = a >> 7; {source} y[i] ^= a ^ (b * 3);", scope["run"]


def kernels(seeds):
    """A file with a kernel `k<seed>` for each seed."""
    return "\n".join(
        f"kernel k{seed}(y: inout u32[128]) grid(2) block(64) {{ let i = global_id.x; {generate(seed)[0]} }}"
        for seed in seeds
    )
