"""Data set readers and everything that touches a backbone.

`lastlayer.extract.run.extract` fills a cache. Nothing is imported here, so that reading a data set
does not load torch.
"""
