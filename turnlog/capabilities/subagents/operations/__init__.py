"""The operations of `subagent.session`.

`turns` has start, resume and status, `steering` stop and respond, and `jobs` those that act on files or history.
To add one: name it and its arguments in `admission/arguments.py`, write its handler here, and list that in `Agents`.
"""
