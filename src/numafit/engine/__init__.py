"""The ledger, the index, the fits and the ranking plugins. No I/O, no clock, no mutable globals."""
