"""Certificates: claims with proofs, written for `formalxai/checker.py` to replay.

Nothing here is trusted. The proofs are sought on the checker's own reading of the model, so they suit an oracle of any
back end and cost the ordinary search nothing, and each certificate is checked before it is handed out.
"""
