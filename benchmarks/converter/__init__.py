"""Times the converter, as whole processes, beside scripts that do the same job with other tools."""
