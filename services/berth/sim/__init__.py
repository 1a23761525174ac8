"""Playing traces and history, in virtual time or against a live pool."""
