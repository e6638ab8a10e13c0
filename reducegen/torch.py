"""Import this before `torch.export.load` of a program that uses reducegen. It registers the operators."""

from importlib import import_module

import_module("reducegen.fusion.frameworks.torch")
import_module("reducegen.runtime.kernel_operator")
