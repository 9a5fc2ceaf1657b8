"""Long texts, a page at a time: `parts` for `get`, and `text_pages` and `diff_pages` for the console.

All three find a session's diff through `session_diffs`.
"""
