"""What each kind of study computes in one block of its cube."""
