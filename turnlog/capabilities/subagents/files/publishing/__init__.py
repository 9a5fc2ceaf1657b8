"""`commit` and `publish`. Start at `jobs`.

`staging` picks what is committed, and `hooks` which hooks may run. `pushing` has the rules for the remote, `secrets`
scans what it lacks, and `pull_requests` runs the workspace's command. An `attempt` keeps a job's progress.
"""
