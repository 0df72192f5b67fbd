"""One reader for each format of log. `reader` is their interface, and `formats` lists them."""
