"""Structured answers: `schemas` judges an answer by a `resultSchema`, and runs `validator` in a process for that."""
