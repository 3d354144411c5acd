"""What exists only so that programs and pickles of earlier releases keep working.

A fork can delete this package, and with it each line that imports or names a class of it.
"""
