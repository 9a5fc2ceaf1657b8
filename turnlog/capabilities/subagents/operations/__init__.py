"""The operations of `subagent.session`.

`turns` has start, resume and status, `steering` stop and respond, and `jobs` those that act on files or history.
`Agents` lists their handlers, and docs/internals/contributing.md has the steps for adding one. `reading` is `get` with
`file`.
"""
