"""Calibrates with probmetrics, in an environment of its own: IN.npz OUT.npy."""

import sys

import numpy as np
import torch
from probmetrics.calibrators import SMSCalibrator

torch.set_num_threads(1)
given, fitted = np.load(sys.argv[1]), []
for known, new in zip(given["known"], given["new"], strict=True):
    calibrator = SMSCalibrator().fit(given["chances"][known], given["truth"][known])
    fitted.append(np.asarray(calibrator.predict_proba(given["chances"][new])))
np.save(sys.argv[2], fitted)
