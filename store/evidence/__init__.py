"""Tamper evidence: sealing the ledger, bundles and verification."""
