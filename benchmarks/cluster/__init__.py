"""How time and memory grow with rows, on partitioned data."""
