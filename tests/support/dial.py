"""A clock that moves only when the test moves it."""


class Dial:
    def __init__(self, now):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, milliseconds):
        self.now += milliseconds
