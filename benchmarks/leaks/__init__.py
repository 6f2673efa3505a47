"""How often the audit finds a planted leak, and how often it accuses a clean table."""
