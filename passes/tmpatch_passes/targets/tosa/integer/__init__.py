"""A quantised network's real arithmetic, in the integers of TOSA's profile pro_int."""
