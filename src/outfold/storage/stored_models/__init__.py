"""A run's final models as data, in the schema that ``docs/stored-models.md`` describes."""
