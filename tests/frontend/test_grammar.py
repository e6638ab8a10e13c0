"""The automaton runs lark's tables as lark itself does."""

import lark

from fuzz.texts import mutant
from reducegen.grammar.automaton import UnexpectedText, run
from support import EXAMPLES, ROOT


def by_lark(parser, text):
    def plain(node):
        if isinstance(node, lark.Tree):
            return node.data, [plain(child) for child in node.children]
        return node and (node.value, node.start_pos)

    try:
        return plain(parser.parse(text))
    except lark.UnexpectedToken as error:
        return (len(text) if error.token.type == "$END" else error.pos_in_stream), error.accepts - {"$END"}
    except lark.UnexpectedCharacters as error:
        return error.pos_in_stream, None


def by_automaton(text):
    try:
        return run(text, lambda method, start, end, children: (method, children))
    except UnexpectedText as error:
        return error.start, None if error.text is None else {each for each in error.accepted if each.isupper()} - {
            "$END"
        }


def test_trees_and_mistakes_are_larks():
    parser = lark.Lark((ROOT / "reducegen/grammar/rk.lark").read_text(), parser="lalr")
    texts = [path.read_text() for path in sorted(EXAMPLES.glob("*.rk"))]
    texts += [text for text in (mutant(seed, "rk") for seed in range(150)) if len(text) < 2000]
    outcomes = [by_automaton(text) for text in texts]
    assert outcomes == [by_lark(parser, text) for text in texts]
    assert sum(isinstance(outcome[0], int) for outcome in outcomes) > 10
