"""A network as a C99 header: writing it, naming it and running it."""
