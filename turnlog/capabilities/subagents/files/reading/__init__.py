"""Reading a folder's files for a client. `visibility` says which may be shown, and `pages` reads them."""
