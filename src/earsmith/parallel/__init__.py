"""The process group: how the ranks of a job find each other and sum their gradients."""
