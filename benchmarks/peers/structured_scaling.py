"""Calibrates with probmetrics, in an environment of its own. It reads and writes a pickled list."""

import pickle
import sys
from pathlib import Path

import numpy as np
from probmetrics.calibrators import SMSCalibrator

path = Path(sys.argv[1])
jobs = pickle.loads(path.read_bytes())
fitted = [np.asarray(SMSCalibrator().fit(*known).predict_proba(new)) for *known, new in jobs]
path.write_bytes(pickle.dumps(fitted))
