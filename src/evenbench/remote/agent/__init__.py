"""What runs on a site before evenbench is installed there. It needs only the standard library of Python 3.6."""
