"""Trees, forests, boosters and nearest neighbours, set up for the study's family."""
