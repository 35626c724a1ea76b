"""The sizes past which distroc refuses a job. docs/reference/limits.md lists them for users."""

# Scores
MAX_CLASSES = 5_000
MAX_SEGMENTS = 100
MAX_SLICES = 10**8  # all combinations of the dimensions' coordinates
MAX_AMOUNT = 1e50  # its fourth power is summed

# Files
MAX_TEXT_BYTES = 512 * 2**20  # of delimited text or JSON Lines, unpacked, with all its parts
MAX_LINE_BYTES = 4 * 2**20
MAX_ARROW_BYTES = 2**30  # of a Feather or .npz file, also unpacked
MAX_XLSX_BYTES = 32 * 2**20
MAX_UNPACKED_XLSX_BYTES = 512 * 2**20
MAX_SHEET_CELLS = 2**25  # from A1 to the last one in use
MAX_SHEET_ROWS = 2**20 - 1  # of decisions: Excel's own limit, less the header
MAX_FILE_COLUMNS = 2**16
MAX_JOINED_ROWS = 50_000_000  # their ids and classes are held in memory
MAX_DATA_SET_CELLS = 2**27  # of a study's features or scores

# Goals and tuning
MAX_TABLE_CELLS = 2**20  # powers of the amounts × segments × classes × actions
MAX_TUNED_CLASSES = 1_000
MAX_PRICED_CELLS = 2**25  # priced limits × classes × actions
MAX_GUARANTEED_ROWS = 10**9  # NumPy's limit for hypergeometric draws
MAX_LABEL_CELLS = 2**29  # rows × labels, for a threshold on each label; they are held in memory
MAX_TRADEOFF_LIMITS = 1_000
MAX_PRIOR_CLASSES = 200
MAX_SCENARIO_CORNERS = 4_096
MAX_SCENARIO_CELLS = 2**22  # scenarios × classes × actions, which a saved point lists

# Intervals
MAX_INTERVAL_CLASSES = 1_000
MAX_EXPECTED_CELLS = 2**14  # segments × classes × actions, for the measures expected of a batch
MAX_GROUPED_CELLS = 2**14  # segments × classes × actions
MAX_GROUPED_ROWS = 10**8  # their decisions are held in memory
MAX_PAIRWISE_CELLS = 2**28  # slices × classes²
MAX_PAIRED_AUC_ROWS = 10**8  # their ranks are held in memory
MIN_GROUPS = 8  # in each class, for the intervals of a curve
MAX_CURVE_CELLS = 2**26  # slices × resamples × points
MAX_CURVE_SUMS = 2**29  # that a curve's resamples hold at once, which is 4 GiB
MAX_CURVE_STEPS = 2**24  # distinct scores, in a table of them all
MAX_CURVE_CHOICES = 2**20  # slices × resamples, in each of which a threshold is chosen
MAX_CURVE_MODELS = 12  # columns of `distroc curve`, which compares each pair

# Exports and figures
MAX_SQL_CLASSES = 100  # the columns that a query adds stay within the limits of databases
MAX_SQL_LABELS = 500  # each has a score and a decision, and PostgreSQL gives 1,664 columns at most
MAX_SQL_NUMBERS = 100_000
MAX_DRAWN_CURVES = 100

# Surfaces
MAX_GRID_CLASSES = 20
MAX_GRID_RESOLUTION = 10**6
MAX_SURFACE_COUNTS = 4 * 10**12  # slices × points × classes²
MAX_SURFACE_SLICES = 10**6
MAX_SLICE_CELLS = 2**27  # slices × classes², since each slice's argmax is held in memory
MAX_STORED_CHUNKS = 10**7
MAX_SCATTERED_POINTS = 10**8
MAX_SKELETON_CLASSES = 1_000
MAX_SKELETON_POINTS = 10**6
MAX_SKELETON_PARAMETERS = 2**25  # points × classes
MAX_SKELETON_BYTES = 2**32  # of counts in memory, without a store or a cluster
MAX_HULL_CLASSES = 12
MAX_EXPLORED_CLASSES = 30
MAX_EXPLORED_BYTES = 2**30
MAX_FRAME_CELLS = 2**27  # of a pandas table, which is 1 GiB

# Classifiers and studies
MAX_MOMENT_CELLS = 2**27  # classes × units²
MAX_STUDY_GRID_COUNTS = 2**28  # points × classes²
MAX_STUDY_COMBINATIONS = 1_000  # of a model's parameters, or of the scalings
MAX_STUDY_CELLS = 10**9
MAX_STUDY_TASKS = 10**6
MAX_STUDY_TASK_CELLS = 2**22
