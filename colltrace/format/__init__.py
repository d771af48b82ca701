"""What is stored: the journal, its records and the Parquet tables, each defined once."""
