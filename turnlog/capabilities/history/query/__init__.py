"""Reading history. Start at `queries`, the one class that tools, `Logbook`, commands and pages all call.

It parses `arguments`, reads through `overlay`, and answers from `listings`, `details`, `texts`, `transcripts` and
`blame`. `replies` shapes the answers. `signals` and `subscriptions` wait for changes.
"""
