"""From a trace to findings: a folder for each question, over a shared model."""
