"""The blocks that a report is made of, and how numbers and figures look in them."""
