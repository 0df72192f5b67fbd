"""npm's `oidc-provider` on loopback, with a few people."""

import shutil
from pathlib import Path

import httpx2

from tests.interop.environments import npm_environment
from tests.support.proxy import Listener

PEOPLE = {
    "ann": {"name": "Ann Lee", "email": "ann@example.com", "groups": ["staff", "Ops team"]},
    "bob": {"name": "Bob <b>Ray", "email": "bob@example.com", "groups": ["audit", "eu-audit"]},
    "eve": {"name": "Eve", "email": "eve@example.com", "groups": ["staff"]},
}
ROLES = "staff=nowhere:admin, Ops team=default:admin, audit=default:auditor, eu-audit=eu:auditor"


class Provider(Listener):
    """It checks the client's secret, the redirect URI and PKCE."""

    @property
    def url(self):
        return f"http://localhost:{self.port}"  # Another site than the console's 127.0.0.1.

    def command(self):
        (self.folder / "node_modules").symlink_to(npm_environment("oidc-provider") / "node_modules")
        return [
            "node",
            shutil.copy(Path(__file__).with_suffix(".mjs"), self.folder),
            str(self.port),
        ]

    def set_claims(self, subject, claims):
        httpx2.put(f"{self.url}/users/{subject}", json=claims, trust_env=False).raise_for_status()

    def settings_for(self, *urls):
        """Register the console at these addresses, and give its settings."""
        asked = {"redirect_uris": [f"{url}/console/sign-in/callback" for url in urls]}
        client = httpx2.post(f"{self.url}/reg", json=asked, trust_env=False).json()
        return {
            "oidc_issuer": self.url,
            "oidc_client_id": client["client_id"],
            "oidc_client_secret": client["client_secret"],
            "oidc_roles": ROLES,
        }
