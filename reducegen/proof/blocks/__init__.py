"""The steps between the blocks of a cluster or grid reduction: run on symbolic totals, under PTX's memory model."""
