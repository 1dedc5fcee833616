"""The product's limits. Each is far above normal use, and the error for exceeding it names it."""

VALUE_BYTES = 32 * 1024 * 1024
REQUEST_BYTES = VALUE_BYTES + 1024 * 1024
# A longer value is kept in the archive, and the database holds its hash.
INLINE_VALUE_CHARACTERS = 256 * 1024
FILE_BYTES = 256 * 1024 * 1024
EXPORT_BYTES = 256 * 1024 * 1024
VALUE_NESTING = 200
STEPS_PER_TASK = 50_000
STEP_NESTING = 32
CHILD_NESTING = 32
BRANCHES_AT_ONCE = 1_000
NAME_LENGTH = 100
KEY_LENGTH = 255
# A path is part of a b-tree key, and PostgreSQL caps those near 2,700 bytes.
PATH_BYTES = 2_000
REASON_LENGTH = 2_000
PRIORITY = 1_000_000
DURATION_SECONDS = 10 * 366 * 24 * 3600

# A task waits this long on its worker, which costs less than suspending and replaying it.
INLINE_WAIT_SECONDS = 1.0

# How many tasks a process runs at once by default.
DEFAULT_SLOTS = 256
# How many waiting tasks it keeps in memory by default, in how much of it, and for how long.
PARKED_TASKS = 1_000
PARKED_BYTES = 512 * 1024 * 1024
PARKED_SECONDS = 3_600.0

PATTERNS = 5_000
PATTERN_FILE_BYTES = 8 * 1024 * 1024
PATTERN_BYTES = 64 * 1024
# The most values in one of a pattern's lists.
PATTERN_VALUES = 200
REGEX_LENGTH = 4_000
REGEX_INSTRUCTIONS = 20_000

TABLE_ROWS = 1_000
CONDITION_LENGTH = 500
# The JSON size of one rule with its table, or of one switch with its parameters.
SETTING_BYTES = 1024 * 1024

# The range of a bulk job's rate, in tasks per second.
SLOWEST_PACE = 0.001
FASTEST_PACE = 1_000
SCHEDULES = 10_000
DESTINATIONS = 50

FIELD_TESTS = 8

EVENT_BYTES = 64 * 1024
EVENTS_PER_PASS = 100_000
# The longest time that one REST request waits for a task.
WAIT_SECONDS = 25
