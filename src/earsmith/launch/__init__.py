"""Starting, following and stopping a run's processes, on this machine or through a scheduler."""
