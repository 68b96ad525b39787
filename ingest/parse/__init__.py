"""From records to fields: readers give named variables, and one compiler maps them."""
