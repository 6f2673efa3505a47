"""The passes over the rows that give each fit's deviance, score and Hessian."""
