"""From the arguments of a Python call to a kernel's parameters, dimensions and grid."""
