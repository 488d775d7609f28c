"""Facts about a machine, and the checks on them: devices, cores, memory and network."""
