"""The search for the fastest plan within a limit on accuracy. It knows no graph and no device."""
