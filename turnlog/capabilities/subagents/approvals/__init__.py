"""An agent's requests: `policy` answers what it can, and the rest are `pending` until a person does."""
