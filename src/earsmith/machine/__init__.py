"""What `doctor` knows about a machine: devices, cores, memory and network."""
