"""Array programs as scalar expressions, with every view folded into the indexing of their leaves."""
