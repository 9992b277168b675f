"""compute-sanitizer over every kernel template. scripts/sanitize runs it."""
