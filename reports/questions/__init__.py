"""What commands and pages ask of a store. Every answer is bounded, whatever the log's size."""
