"""The conformance harness: any op of the registry against its outside reference."""
