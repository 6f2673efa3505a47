"""Studies on partitions that no one process holds."""
