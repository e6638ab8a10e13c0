from pygments.token import Token

from reducegen.highlight import RkLexer
from support import ROOT


def test_every_shipped_file_is_understood():
    paths = [*ROOT.glob("examples/*.rk"), *ROOT.glob("reducegen/**/*.rk")]
    kinds = {kind for path in paths for kind, _ in RkLexer().get_tokens(path.read_text())}
    assert Token.Keyword in kinds
    assert Token.Error not in kinds


def test_words_take_their_meaning_from_their_place():
    text = "kernel k(y: out f32[1]) block(1) { let out = block.reduce_add(1e-5); } // fn"
    tokens = [(word, kind) for kind, word in RkLexer().get_tokens(text) if word[0].isalnum() or word[0] == "/"]
    assert [kind for word, kind in tokens if word == "out"] == [Token.Keyword, Token.Name]
    assert [kind for word, kind in tokens if word == "block"] == [Token.Keyword, Token.Name.Builtin]
    assert {("k", Token.Name.Function), ("1e-5", Token.Number), ("// fn", Token.Comment.Single)} <= set(tokens)
