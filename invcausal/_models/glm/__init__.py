"""Models with a link: of binary, count, categorical, ordered and survival outcomes."""
