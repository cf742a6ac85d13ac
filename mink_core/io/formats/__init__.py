"""One module per scan format, each with `read_file(path, options)`. Call them through `scans.read_scan`."""
