"""Linear mixed models of one grouping, from the groups' summaries."""
