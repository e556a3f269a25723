"""Greedy and beam searches, led by the transducer or by the CTC head."""
