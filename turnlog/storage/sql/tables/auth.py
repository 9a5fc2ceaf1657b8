"""Sign-in. Lists are kept as words with spaces between, as OAuth sends them."""

from sqlmodel import Field

from .base import Row


class PasswordTable(Row, table=True):
    """At most one row."""

    __tablename__ = "turnlog_password"

    hash: str = Field(primary_key=True)


class AttemptsTable(Row, table=True):
    __tablename__ = "turnlog_password_attempts"

    source: str = Field(primary_key=True)
    tries: int
    next_at: int


class LoginTable(Row, table=True):
    __tablename__ = "turnlog_logins"

    hash: str = Field(primary_key=True)
    expires_at: int


class ClientTable(Row, table=True):
    __tablename__ = "turnlog_clients"

    id: str = Field(primary_key=True)
    name: str
    kind: str
    described_at: int
    redirect_uris: str
    secret_hash: str | None
    approved_at: int | None


class CredentialTable(Row, table=True):
    __tablename__ = "turnlog_credentials"

    hash: str = Field(primary_key=True)
    kind: str
    client_id: str = Field(foreign_key="turnlog_clients.id", index=True)
    family: str
    scopes: str
    expires_at: int | None = Field(index=True)
    resource: str | None
    redirect_uri: str | None
    code_challenge: str | None
    spent_at: int | None
