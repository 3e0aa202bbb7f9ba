"""A user's own code: found beside the experiment file, kept in the record, and run from there."""
