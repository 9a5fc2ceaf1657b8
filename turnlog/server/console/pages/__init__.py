"""One module for each page, with its handlers. `prompts` also has the follow-up box of other pages."""
