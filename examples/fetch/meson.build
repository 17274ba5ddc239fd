# libcurl, driven from fibers.
