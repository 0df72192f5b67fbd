"""Legal holds, expiry, erasure and receipts. `erasure` decides what is erased."""
