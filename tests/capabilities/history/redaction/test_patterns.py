from turnlog.capabilities.history.redaction.patterns import secrets_given


def test_secrets_are_found_by_their_name_or_their_shape_and_settings_are_not(tmp_path):
    named = {"STRIPE_KEY": "swordfish", "PGPASSWORD": "123456", "GH_TOKEN_2": "opensesame", "API_TOKEN": "654321"}
    settings = {"USE_AUTH": "enabled", "TOKEN_TYPE": "Bearer", "MAX_TOKENS": "100000", "TOKEN_TTL": "604800"}
    others = {"KEYBOARD": "dvorak", "PWD": "/gone", "SSH_KEY": str(tmp_path), "DB": "postgres://ann:hunter22@db/shop"}
    found = secrets_given(named | settings | others, ["server", "--token", "abc123xyz"])
    assert set(found) == {*named.values(), "hunter22", "abc123xyz"}
