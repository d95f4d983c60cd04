"""The stages that DVC runs, their table, and what decides when each reruns."""
