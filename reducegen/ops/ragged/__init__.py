"""The ways of reducing segments and bins that do not depend on order."""
