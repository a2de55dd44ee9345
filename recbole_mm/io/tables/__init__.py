"""Reading tables: compressed files, delimited text, named columns, and the numbers and dates in their cells."""
