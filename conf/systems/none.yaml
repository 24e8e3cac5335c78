# As the base of the systems or the fusions, this drops those of earlier files.
