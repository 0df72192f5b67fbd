"""Bundles the TypeScript client for the chat page: `python -m scripts.bundle_client`. Needs Node.

The bundle is committed, so that installing OnRecord needs none. Its first line holds a digest of
the sources, by which a test sees without Node that it is current.
"""

import hashlib
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCES = ROOT / "store" / "typescript" / "src"
BUNDLE = ROOT / "store" / "example" / "static" / "onrecord.js"
LEFT_OUT = ("ai.ts", "api.ts")  # The page needs no transport, and types leave nothing behind.
ESBUILD = ("npx", "--yes", "esbuild@0.28.2")


def heading():
    sources = [path for path in sorted(SOURCES.glob("*.ts")) if path.name not in LEFT_OUT]
    digest = hashlib.sha256("".join(path.read_text() for path in sources).encode()).hexdigest()
    return f"// Built from store/typescript ({digest[:16]}) by `python -m scripts.bundle_client`.\n"


def bundle(esbuild=ESBUILD):
    options = ("--bundle", "--format=esm", "--target=es2023", "--minify", "--line-limit=200")
    command = (*esbuild, "index.ts", *options)
    built = subprocess.run(command, cwd=SOURCES, check=True, stdout=subprocess.PIPE, text=True)
    return heading() + built.stdout


if __name__ == "__main__":
    BUNDLE.write_text(bundle())
