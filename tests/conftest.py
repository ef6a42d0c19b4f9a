import os

# Tests compile for themselves, and leave nothing in the user's cache.
os.environ["MINIJAX_CACHE_DIR"] = "off"
# A test that is about the GPU asks for it.
os.environ["MINIJAX_PLATFORM"] = "cpu"
