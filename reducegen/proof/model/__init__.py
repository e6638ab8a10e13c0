"""What PTX does, as terms: each instruction, a site for all its threads, and the kernel around the site."""
