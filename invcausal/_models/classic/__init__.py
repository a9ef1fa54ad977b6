"""The test of the first ICP paper, as R and causalicp carry it out."""
