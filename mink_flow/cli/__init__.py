"""The longer commands of `mink-flow`. Each imports what it needs when it runs."""
