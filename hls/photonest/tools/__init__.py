"""The C++ compiler and its cache, template rendering, and generated source directories."""
