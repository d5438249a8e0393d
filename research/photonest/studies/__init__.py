"""Published experiments, repeated with this package. A study is a module or subpackage with `run`."""
