"""Pages of text, tables and figures, each one self-contained HTML file."""
