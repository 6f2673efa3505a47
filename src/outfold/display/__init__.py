"""Text, numbers, tables and short documents, each described once for terminals and notebooks."""
