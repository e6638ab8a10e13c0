"""How much the compiler takes on. Each limit is far above what real kernels need; docs/errors.md lists them."""

FILE_CHARACTERS = 1 << 26  # of any text file, PTX too
SOURCE_CHARACTERS = 1 << 19  # of one .rk file
SOURCE_TOKENS = 1 << 17  # likewise, without its comments; the time to parse goes by these
NAME_CHARACTERS = 255
LITERAL_BITS = 128  # of an integer that has no type yet
IMPORT_DEPTH = 32
PARAMETERS = 256  # of a kernel, with its dimensions
AXES = 32
REGISTERS = 1024  # in one register array
TUPLE_PARTS = 4096  # with those of the tuples and register arrays inside it
NESTING = 256  # of blocks, early exits, calls and operators together
LOOP_NESTING = 16
UNROLLED_ROUNDS = 1024  # of one loop
STEPS = 250_000  # about one for each expression translated, after unrolling and inlining
OPERATIONS = 100_000  # in one kernel, before lowering and after it
ERRORS = 20  # reported in one run
