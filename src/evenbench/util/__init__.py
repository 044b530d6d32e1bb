"""Small tools that know nothing of benchmarks: files, archives, units, the cache and redaction."""
