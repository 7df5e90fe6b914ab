"""The version of the format in which results are saved. It rises only with a migration for older ones."""

FORMAT_VERSION = 1
