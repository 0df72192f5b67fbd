"""One zip file of records, proofs and a report, which can be verified with nothing else at hand."""

from store.evidence.bundles.exporter import Exported, export
from store.evidence.bundles.layout import Scope
from store.evidence.bundles.verifier import verify_bundle

__all__ = ["Exported", "Scope", "export", "verify_bundle"]
