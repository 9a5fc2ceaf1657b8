"""What each host says about itself. Claude Code, Codex and the Inspector were observed; the rest follow their docs."""

from dataclasses import dataclass

GRANTS = ["authorization_code", "refresh_token"]


@dataclass(frozen=True)
class Host:
    metadata: dict
    """With a `client_id` it is a Client ID Metadata Document, and without one a registration."""
    redirect_uri: str
    shown: str
    """The redirect host on the approval page."""
    plain_tool_names: bool = False

    @property
    def document(self):
        return self.metadata.get("client_id")


def described(name, uris, **more):
    common = {"grant_types": GRANTS, "response_types": ["code"], "token_endpoint_auth_method": "none"}
    return {"client_name": name, "redirect_uris": uris, **common, **more}


CHATGPT = "https://chatgpt.com/connector_platform_oauth_redirect"
CHATGPT_CONNECTOR = "https://chatgpt.com/connector/oauth/abc123"
CLAUDE = "https://claude.ai/api/mcp/auth_callback"
CLAUDE_COM = "https://claude.com/api/mcp/auth_callback"
VSCODE = ["http://127.0.0.1:33418/", "https://vscode.dev/redirect"]
CURSOR = [
    "cursor://anysphere.cursor-mcp/oauth/callback",
    "https://www.cursor.com/agents/mcp/oauth/callback",
    "http://localhost:8787/callback",
]
INSPECTOR = "http://127.0.0.1:6276/oauth/callback"

_VSCODE_DOCUMENT = described(
    "Visual Studio Code",
    VSCODE,
    client_id="https://vscode.dev/oauth/client-metadata.json",
    grant_types=[*GRANTS, "urn:ietf:params:oauth:grant-type:device_code"],
    application_type="native",
)

HOSTS = {
    "chatgpt": Host(
        described(
            "ChatGPT",
            [CHATGPT],
            client_id="https://chatgpt.com/oauth/client.json",
            token_endpoint_auth_method="private_key_jwt",
            token_endpoint_auth_methods_supported=["none", "private_key_jwt"],
            jwks_uri="https://chatgpt.com/oauth/jwks.json",
        ),
        CHATGPT,
        "chatgpt.com",
    ),
    "chatgpt-registered": Host(
        described("ChatGPT", [CHATGPT_CONNECTOR], token_endpoint_auth_method="client_secret_post"),
        CHATGPT_CONNECTOR,
        "chatgpt.com",
    ),
    "claude": Host(
        described(
            "Claude",
            [CLAUDE],
            client_id="https://claude.ai/oauth/mcp-oauth-client-metadata",
            grant_types=[*GRANTS, "urn:ietf:params:oauth:grant-type:jwt-bearer"],
        ),
        CLAUDE,
        "claude.ai",
        plain_tool_names=True,
    ),
    "claude-registered": Host(
        described("Claude", [CLAUDE, CLAUDE_COM], token_endpoint_auth_method="client_secret_basic", scope="claudeai"),
        CLAUDE_COM,
        "claude.com",
        plain_tool_names=True,
    ),
    "claude-code": Host(
        described(
            "Claude Code",
            ["http://localhost/callback", "http://127.0.0.1/callback"],
            client_id="https://claude.ai/oauth/claude-code-client-metadata",
        ),
        "http://localhost:51234/callback",
        "localhost",
    ),
    "codex": Host(
        described("Codex", ["http://127.0.0.1/callback"], client_id="https://chatgpt.com/oauth/codex/client.json"),
        "http://127.0.0.1:40111/callback",
        "127.0.0.1",
    ),
    "vscode": Host(_VSCODE_DOCUMENT, "http://127.0.0.1:50123/", "127.0.0.1", plain_tool_names=True),
    "vscode-web": Host(_VSCODE_DOCUMENT, VSCODE[1], "vscode.dev", plain_tool_names=True),
    "cursor": Host(described("Cursor", CURSOR), CURSOR[0], "cursor://anysphere.cursor-mcp", plain_tool_names=True),
    "cursor-cloud": Host(described("Cursor", CURSOR), CURSOR[1], "www.cursor.com", plain_tool_names=True),
    "cursor-cli": Host(described("Cursor", CURSOR), CURSOR[2], "localhost", plain_tool_names=True),
    "copilot": Host(
        described("GitHub Copilot CLI", ["http://127.0.0.1:4000/"]),
        "http://127.0.0.1:4000/",
        "127.0.0.1",
        plain_tool_names=True,
    ),
    "inspector": Host(described("MCP Inspector", [INSPECTOR]), INSPECTOR, "127.0.0.1"),
}

DOCUMENTS = {host.document: host.metadata for host in HOSTS.values() if host.document}
