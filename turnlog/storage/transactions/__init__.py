"""The writes of the Store contract, written once for every backend.

`runs` and `turns` read records through a `unit_of_work`, apply the rules of `model.lifecycle` and put the results
back. A backend supplies the unit of work, and decides nothing about a run's life.
"""
