"""How well and how fast gam() predicts public tables, beside the EBM of InterpretML."""
