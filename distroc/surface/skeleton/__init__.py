"""The ROC skeleton: points sampled from the rows' own ties."""
