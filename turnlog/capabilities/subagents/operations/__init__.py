"""The operations of `subagent.session`.

To add one: name it and its arguments in `admission/arguments.py`, write its handler here, and list that in `Agents`.
"""
