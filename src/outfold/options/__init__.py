"""Each option, declared once for the command, the study file and Python. No numerical imports."""
