"""Tables, figures and a page, made from a record without training."""
