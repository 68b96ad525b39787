"""Parts of pages that several of them show, or that would make one too long."""
