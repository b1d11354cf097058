"""The stated limits on input. Past one, a record is dead-lettered. See docs/messages.md."""

MAX_MESSAGE_BYTES = 4 * 1024 * 1024
MAX_KEY_BYTES = 16 * 1024
MAX_ID_LENGTH = 1024
MAX_LABEL_LENGTH = 256
MAX_NESTING = 32
MAX_FEATURES_PER_EXAMPLE = 100_000
MAX_PRODUCTS = 10_000
"""The most terms that `--cross` adds to an example, or twice that with `--per`. The rest go."""
MAX_CLASSES = 100
MAX_WEIGHT = 1e9
MAX_KEPT_BYTES = 64 * 1024

NO_TIME = -(2**62)
"""In a column of times, a record that has none. It is before every real time."""
MAX_REASONS = 100
MAX_KNOWN_FIELDS = 1000
"""How many fields of numbers, and of categories, a loaded model remembers as such."""
LONGEST_WAIT_MS = 2**60
"""A longer wait means the same as this, which compiled code can add to a time."""
